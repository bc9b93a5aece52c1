"""The provider's log lines, in each of its formats.

`json` and `plain` follow the source of v0.16.5. `unknown` stands in for a format yet to come.
"""

import datetime
import json
import re

_LEVELS = {"D": "DBG", "I": "\x1b[32mINF\x1b[0m", "E": "\x1b[31mERR\x1b[0m"}
_NAMES = {"D": "debug", "I": "info", "E": "error"}
_COMPONENTS = {"provider-cluster": "cmp=provider cmp=service cmp=inventory-service"}
_RENAMED = {"order": "oid", "lease": "lid", "error": "err", "qty": "count"}


def log_line(level, message, module, fields, *, colour, format=None):
    """`level` is D, I or E. Without a `format`, `colour` picks one of the two earlier ones."""
    now = datetime.datetime.now(datetime.UTC)
    if format:
        return _structured(format, now, _NAMES[level], message, module, fields)
    fields = {key: json.dumps(text) if " " in text else text for key, text in fields.items()}
    if colour:
        clock = f"{now:%I:%M%p}".lstrip("0")
        pairs = [f"\x1b[36m{k}=\x1b[0m{v}" for k, v in sorted({"module": module, **fields}.items())]
        message = message if level == "D" else f"\x1b[1m{message}\x1b[0m"
        return " ".join([f"\x1b[90m{clock}\x1b[0m", _LEVELS[level], message, *pairs])
    clock = f"{now:%Y-%m-%d|%H:%M:%S.%f}"[:-3]
    pairs = [f"module={module}", _COMPONENTS.get(module, "cmp=provider")]
    pairs += [f"{key}={text}" for key, text in fields.items()]
    return " ".join([f"{level}[{clock}] {message:<44}", *pairs])


def _structured(format, now, level, message, module, fields):
    if requested := re.match(r"(reservation requested)\. order=(\S+), resources=(.*)", message):
        message, fields = requested[1], {"order": requested[2], "resources": requested[3]}
    fields = {_RENAMED.get(key, key): text for key, text in fields.items()}
    fields |= {"oid": fields["oid"].removeprefix("order/")} if "oid" in fields else {}
    module = "inventory-service" if module == "provider-cluster" else module
    time = f"{now:%Y-%m-%dT%H:%M:%S.%f}123Z"
    if format == "plain":
        line = f"{time} \x1b[34m{level.upper()}\x1b[0m {module} {message}"
        return f"{line} {json.dumps(fields)}" if fields else line
    entry = {"level": level, "time": time, "module": module, "message": message, **fields}
    if format == "json":
        return json.dumps(entry, separators=(",", ":"))
    return " | ".join(f"{key}: {json.dumps(text)}" for key, text in entry.items())
