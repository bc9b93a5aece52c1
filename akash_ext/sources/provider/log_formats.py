"""Recognises the provider's log formats, and rewrites those of v0.16.5 in the earlier ones.

The JSON and plain lines have the same messages as before, so one parser serves all formats.
"""

import json
import re
from collections.abc import Mapping

import msgspec

from akash_ext.sources.log_prefix import PREFIX

HEAD = PREFIX + (
    rb"(?:[DIE]\[(?P<dated>\d{4}-\d\d-\d\d\|[\d:.]+)\]|\d\d?:\d\d[AP]M (?:DBG|INF|WRN|ERR)) "
)
"""The text before the message, in the formats of up to v0.8 and of v0.10."""

# Only the module's name distinguishes a plain line from a start-up script's or another program's.
_MODULE = (
    rb"(?:bidengine|inventory|deployment|provider|operator|gateway|manifest|kube|balance|cert"
    rb"|service)-[\w.-]++|provider|k8s|events|waiter|kubeconfig|migrations"
)
_JSON = rb'(?P<json>\{"level": ?"\w++", ?(?:"time": ?"[^"\n]*+", ?)?"module":.*+)'
_PLAIN = (
    rb"(?:(?P<time>\d{4}-[\dTZ:.+-]++|\d\d?:\d\d[AP]M) )?"
    rb"(?P<level>DEBUG|INFO|WARN|ERROR) (?P<module>%b) (?P<rest>.*+)" % _MODULE
)
_STRUCTURED = re.compile(rb"%b(?:%b|%b)" % (PREFIX, _JSON, _PLAIN))
_STRUCTURED_LINES = re.compile(rb"\n" + _STRUCTURED.pattern)
TEXT_LINE = re.compile(HEAD)
_LEVELS = {"debug": "DBG", "info": "INF", "warn": "WRN"}
_EARLIER_KEYS = {"oid": "order", "lid": "lease", "did": "deployment"}
_BARE = re.compile(r"[\w./-]+", re.ASCII)
_DATED = re.compile(r"\d{4}-[\dTZ:.+-]+", re.ASCII)
_decode = msgspec.json.Decoder(dict[str, object]).decode


def has_known_format(line: bytes) -> bool:
    return bool(TEXT_LINE.match(line) or _STRUCTURED.match(line))


def in_earlier_format(text: bytes) -> bytes:
    """Rewrites the JSON and plain lines of uncoloured text, each line starting with its newline."""
    return _STRUCTURED_LINES.sub(lambda found: b"\n" + _rewritten(found), text)


def line_in_earlier_format(line: bytes) -> bytes | None:
    """Rewrites one JSON or plain line. Returns `None` for a line of any other format."""
    return _rewritten(found) if (found := _STRUCTURED.match(line)) else None


def _rewritten(found: re.Match[bytes]) -> bytes:
    fields = _fields(found["json"]) if found["json"] else _plain_fields(found)
    if "message" not in fields:
        return found[0].removeprefix(b"\n")
    level, time, module, message = (
        " ".join(str(fields.pop(key, "")).splitlines())
        for key in ("level", "time", "module", "message")
    )
    if module.partition(".")[0] == "operator-inventory":
        named = {"error" if key == "err" else key: value for key, value in fields.items()}
        return f"{level.upper()}\tinventory\t{message}\t{json.dumps(named)}".encode()
    if message == "reservation requested":
        resources = " ".join(str(fields.pop("resources", "")).splitlines())
        message += f". order={_value(fields.pop('oid', ''))}, resources={resources}"
    stamp = found["stamp"].decode() if found["stamp"] else time
    head = f"{stamp} " if _DATED.fullmatch(stamp) else ""
    pairs = _pairs({"module": module} | fields)
    return f"{head}0:00AM {_LEVELS.get(level.lower(), 'ERR')} {message} {pairs}".encode()


def _plain_fields(found: re.Match[bytes]) -> dict[str, object]:
    message, brace, rest = found["rest"].partition(b' {"')
    fields = _fields(b'{"' + rest) if brace else {}
    parts = found.groupdict(b"") | {"message": message if fields else found["rest"]}
    keys = ("level", "time", "module", "message")
    return fields | {key: parts[key].decode(errors="replace") for key in keys}


def _fields(text: bytes) -> dict[str, object]:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return {}


def _pairs(fields: Mapping[str, object]) -> str:
    named = ((_EARLIER_KEYS.get(key, key), value) for key, value in fields.items())
    return " ".join(f"{key}={_value(value)}" for key, value in named if _BARE.fullmatch(key))


def _value(value: object) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if _BARE.fullmatch(text) else msgspec.json.encode(text).decode()
