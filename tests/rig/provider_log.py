"""The provider's log lines, in both of its formats."""

import datetime
import json

_LEVELS = {"D": "DBG", "I": "\x1b[32mINF\x1b[0m", "E": "\x1b[31mERR\x1b[0m"}
_COMPONENTS = {"provider-cluster": "cmp=provider cmp=service cmp=inventory-service"}


def log_line(level, message, module, fields, *, colour):
    """`level` is D, I or E."""
    now = datetime.datetime.now(datetime.UTC)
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
