"""How kubectl spells times and ages, and what the name of a pod gives away."""

import re
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from akash_ext.clock import real_time

UNNAMED_POD, UNNAMED_NODE, UNNAMED_NAMESPACE = "unnamed-pod", "unnamed-node", "unnamed-namespace"
AGE = r"(?:(?:\d{1,4}[ydhms]){1,2}|<unknown>|<invalid>)"
_SECONDS = {"y": 365 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST_AGE = timedelta(days=365 * 30)
_OF_A_REPLICA_SET = re.compile(r"(.+-(?=[a-z]*\d|[^aeiou-]+-)[a-z0-9]{8,10})-[a-z0-9]{5}")


def time_of(text: str) -> datetime | None:
    try:
        time = parsedate_to_datetime(text)
        return real_time(time) if time.tzinfo else None
    except (ValueError, OverflowError):
        return None


def time_ago(age: str | None, now: datetime) -> datetime | None:
    parts = re.findall(r"(\d+)([ydhms])", age or "")
    span = timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in parts))
    return real_time(now - min(span, _LONGEST_AGE)) if parts else None


def replica_set_of(pod: str) -> str | None:
    found = _OF_A_REPLICA_SET.fullmatch(pod[:300])
    return found[1] if found else None


def service_of(pod: str) -> str:
    """A lease's pods are a Deployment's or a StatefulSet's."""
    return (replica_set_of(pod) or "").rpartition("-")[0] or re.sub(r"-\d+$", "", pod) or pod
