"""Parses the kernel's OOM kill messages, which name the container that lost a process.

The line ends with the process name, which a tenant chooses. Only the text before it is read.
"""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.api.agent_facts import OomKill, OomScope
from akash_ext.sources.gpus.kernel_log import Record

# Kills are sent with every heartbeat, so their number is limited.
MAX_KILLS = 30
_REPEAT_WINDOW = timedelta(minutes=1)
_LINE = re.compile(
    r"oom-kill:constraint=CONSTRAINT_\w+,nodemask=[\w(),-]*,cpuset=[^,]*,mems_allowed=[\d,-]*,"
    r"(?:oom_memcg=(?P<full>[^,]*)|global_oom),task_memcg=(?P<victim>[^,]*),task=",
    re.ASCII,
)
_GROUP_LINE = re.compile(
    r"Tasks in (?P<victim>\S*) are going to be killed due to memory\.oom\.group set"
)
# The systemd cgroup driver writes a UID with underscores, and cgroupfs with hyphens. Only the first
# pod in a path counts.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[_-][0-9a-f]{4}){3}[_-][0-9a-f]{12})")
_CONTAINER = re.compile(r"(?:\.slice)?[/:](?:[a-z-]+[-:])?([0-9a-f]{12})[0-9a-f]{52}")
_KILLED = re.compile(r"(?:(Memory cgroup o)|O)ut of memory: Kill(?:ed)? process \d")


def read_oom_kill(record: Record) -> OomKill | None:
    """Parses the line that names the victim, or the later line about a kill of its whole cgroup."""
    if not (record.from_kernel and record.starts_message):
        return None
    line = _LINE.match(record.text) or _GROUP_LINE.match(record.text)
    path = line["victim"].partition("kubepods")[2] if line else ""
    pod = _POD.search(path)
    if not line or not pod or not (container := _CONTAINER.match(path, pod.end())):
        return None
    kill = OomKill(pod_uid=pod[1].replace("_", "-"), container_id=container[1])
    if line.re is _GROUP_LINE:
        return replace(kill, whole_container=True)
    return kill if pod[1] in (line["full"] or "") else replace(kill, scope="node")


class OomKills:
    """The latest OOM kill of each container."""

    def __init__(self, kills: Iterable[OomKill]) -> None:
        self._by_container = {kill.container_id: kill for kill in kills}

    def __contains__(self, kill: OomKill) -> bool:
        known = self._by_container.get(kill.container_id)
        return known is not None and known.whole_container >= kill.whole_container

    def kills(self) -> tuple[OomKill, ...]:
        return tuple(self._by_container.values())

    def add(self, kill: OomKill, at: datetime | None) -> bool:
        """Records a kill. Returns False for a quick repeat, which a tenant can cause endlessly."""
        if kill.whole_container:
            return self._note_whole_container(kill.container_id)
        known = self._by_container.pop(kill.container_id, None)
        is_repeat = bool(known and known.at and at and at - known.at < _REPEAT_WINDOW)
        self._by_container[kill.container_id] = (
            known if known and is_repeat else replace(kill, at=at)
        )
        if len(self._by_container) > MAX_KILLS:
            self._drop_one()
        return not is_repeat

    def _note_whole_container(self, container_id: str) -> bool:
        """Marks a known kill as a group kill. That line does not say whose memory ran out."""
        known = self._by_container.get(container_id)
        if known is None or known.whole_container:
            return False
        self._by_container[container_id] = replace(known, whole_container=True)
        return True

    def _drop_one(self) -> None:
        """Drops the oldest kill of the pod with the most, so a crash loop hides no other pod."""
        counts = Counter(kill.pod_uid for kill in self.kills())
        oldest = max(self.kills(), key=lambda kill: counts[kill.pod_uid])
        del self._by_container[oldest.container_id]


class SavedKills:
    """OOM kills in a saved log, which may not name the pod, or whose victim was in no pod."""

    def __init__(self) -> None:
        self._in_pods = OomKills(())
        self._elsewhere: dict[OomScope, OomKill] = {}
        self._names_cgroups = False

    def kills(self) -> tuple[OomKill, ...]:
        return (*self._in_pods.kills(), *self._elsewhere.values())

    def read(self, record: Record) -> None:
        if not (record.from_kernel and record.starts_message):
            return
        line = _LINE.match(record.text)
        self._names_cgroups |= bool(line)
        if kill := read_oom_kill(record):
            self._in_pods.add(kill, record.time())
        elif line:
            self._note("limit" if line["full"] else "node", record)
        elif not self._names_cgroups and (line := _KILLED.match(record.text)):
            self._note("limit" if line[1] else "node", record)

    def _note(self, scope: OomScope, record: Record) -> None:
        self._elsewhere[scope] = OomKill(pod_uid="", container_id="", scope=scope, at=record.time())
