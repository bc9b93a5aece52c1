"""The kernel's word on which container lost a process for lack of memory.

The line ends with the process's name, which a tenant chooses. All that we read stands before it.
"""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.agent_facts import OomKill
from akash_ext.sources.gpus.kernel_log import Record

# They travel with every heartbeat.
MOST_KILLS = 30
_WORTH_TELLING_AGAIN = timedelta(minutes=1)
_LINE = re.compile(
    r"oom-kill:constraint=CONSTRAINT_\w+,nodemask=[\w(),-]*,cpuset=[^,]*,mems_allowed=[\d,-]*,"
    r"(?:oom_memcg=(?P<full>[^,]*)|global_oom),task_memcg=(?P<victim>[^,]*),task=",
    re.ASCII,
)
# systemd spells a uid with underscores; cgroupfs as it is. Only the first pod in a path counts.
_POD = re.compile(r"kubepods.*?[/-]pod([0-9a-f]{8}(?:[_-][0-9a-f]{4}){3}[_-][0-9a-f]{12})")
_CONTAINER = re.compile(r"(?:\.slice)?[/:](?:[a-z-]+[-:])?([0-9a-f]{12})[0-9a-f]{52}")


def read_oom_kill(record: Record) -> OomKill | None:
    line = _LINE.match(record.text) if record.from_kernel and record.starts_message else None
    pod = line and _POD.search(line["victim"])
    if not line or not pod or not (container := _CONTAINER.match(line["victim"], pod.end())):
        return None
    return OomKill(
        pod_uid=pod[1].replace("_", "-"),
        container_id=container[1],
        scope="limit" if pod[1] in (line["full"] or "") else "node",
    )


class OomKills:
    """The latest for each container."""

    def __init__(self, kills: Iterable[OomKill]) -> None:
        self._by_container = {kill.container_id: kill for kill in kills}

    def __contains__(self, kill: OomKill) -> bool:
        return kill.container_id in self._by_container

    def kills(self) -> tuple[OomKill, ...]:
        return tuple(self._by_container.values())

    def add(self, kill: OomKill, at: datetime) -> bool:
        """False for a quick repeat, which a tenant can cause without end."""
        known = self._by_container.pop(kill.container_id, None)
        is_repeat = bool(known and known.at and at - known.at < _WORTH_TELLING_AGAIN)
        self._by_container[kill.container_id] = (
            known if known and is_repeat else replace(kill, at=at)
        )
        if len(self._by_container) > MOST_KILLS:
            del self._by_container[next(iter(self._by_container))]
        return not is_repeat
