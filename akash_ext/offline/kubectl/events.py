"""Events: in a table, under a description, as objects, or as `lease-events` passes them on."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Raw

from akash_ext.offline.blocks import Block
from akash_ext.offline.kubectl.words import AGE
from akash_ext.offline.merging import Event, Saved
from akash_ext.sources.decoding import Shape, decode_shape

_SEEN = rf"{AGE}(?: \(x\d++ over {AGE}\))?"
_SOURCE = r"(?:(?:kubelet|[\w-]+-(?:scheduler|controller))(?:, \S++)? ++)?"
_ROW = (
    rf" *+(?:(?P<namespace>[a-z0-9-]++) ++)??{_SEEN} ++(?P<type>Normal|Warning) ++(?P<reason>\S++)"
    rf" ++(?P<kind>[\w.]++)/(?P<name>\S++) *+(?:spec\.\S++ ++)?{_SOURCE}(?P<message>.*+)"
)
TABLE = re.compile(rb"(?:\n *+(?:NAMESPACE ++)?LAST SEEN .*+)?(?:\n%b)+" % _ROW.encode())
DESCRIBED = rf" *+(?P<type>Normal|Warning) ++(?P<reason>\S++) ++{_SEEN} ++{_SOURCE}(?P<message>.*+)"


class _Subject(Shape):
    kind: str = ""
    namespace: str | None = None
    name: str = ""


class _EventObject(Shape):
    """`core/v1`, `events.k8s.io/v1` and the provider each have their own names."""

    type: str = ""
    reason: str = ""
    message: str | None = None
    note: str | None = None
    involved_object: _Subject | None = None
    regarding: _Subject | None = None
    object: _Subject | None = None


def decode_event(data: Raw) -> Event:
    event = decode_shape(data, _EventObject, "Event")
    about = event.involved_object or event.regarding or event.object or _Subject()
    message, kind = event.message or event.note or "", about.kind.lower()
    return Event(event.type == "Warning", event.reason, message, kind, about.namespace, about.name)


def read_table(saved: Saved, block: Block) -> bool:
    namespace = block.named_in_command("-n|--namespace")
    for row in filter(None, map(re.compile(_ROW).match, block.lines())):
        saved.events.append(_event(row, row["kind"], row["namespace"] or namespace, row["name"]))
    saved.add_part_of("kubernetes")
    return True


def described(lines: Iterable[str], kind: str, namespace: str, name: str) -> Iterator[Event]:
    for row in filter(None, map(re.compile(DESCRIBED).match, lines)):
        yield _event(row, kind, namespace, name)


def _event(row: re.Match[str], kind: str, namespace: str | None, name: str) -> Event:
    warning = row["type"] == "Warning"
    return Event(warning, row["reason"], row["message"], kind.lower(), namespace, name)
