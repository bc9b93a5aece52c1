"""Removes secrets from another program's error, so that it can be quoted."""

import re

from akash_ext.text import clip, printable

LEASE_NAMESPACE = re.compile(r"(?<![0-9a-z])[0-9a-v]{45}(?![0-9a-z])")
_MAX_LENGTH = 4000
_IN_A_URL = re.compile(r"(?<=://)(?:[^\s/@]*@)?([^\s/\"'?]*)[^\s\"']*")
_CREDENTIAL = re.compile(
    r"""(?x)(
        \b[A-Z][A-Z\d_]++=
      | (?i: (?:key|secret|token|password|passwd|mnemonic)\\?"?= | \bbearer[ ]
           | (?:api.?key|password|passwd|mnemonic)\\?"?:[ ]? )
    )(?:"[^"]*+"?|\S++)"""
)
_ABOUT_A_WORKLOAD = re.compile(
    r"(?i)\b(?:lease|deployment|pod)=|manifest|\b(?:env|args)\b|environment variable|exec: "
    r"|\w\{\w+:"
    rf"|(?:probe|hook) \w*+ ?(?:fail|err|warn)|lifecycle hook|{LEASE_NAMESPACE.pattern}"
)
# After one of these phrases, the rest is a command, its output or a structure from the SDL.
_TENANTS_TO_THE_END = re.compile(
    r"(?is)(probe (?:failed|errored|warning)|\bhook\b(?! #)|exec:|exec(?= /)"
    r"|error mounting|chdir to cwd|to find user|\b(?:env|args)\b(?!\[\d)|environment variable|\{).+"
)
_QUOTATION = re.compile(
    r"""(?x)
        (?P<name>
            (?i:\b(?:namespace|pod|node|webhook|volume|class|image|runtime[ ]for
              |\w+\.(?:apps|io|network)))
            (?:e?s)?[ ]"[a-z\d./:@-]{1,253}" | "\w++://[\w.:-]++" | \[\d++\]
        )
      | "(?:[^"\\]|\\.)*+"? | (?<!\w)'[^']*+'? | `[^`]*+`? | \[.*\] | \[.* | (?<=value:[ ])\S++
    """
)


def fit_to_show(error: str, most_bytes: int = 1000) -> str:
    """Returns one line without credentials. Of a URL only the host stays: a path is often a key."""
    text = _IN_A_URL.sub(r"\1", printable(error[:_MAX_LENGTH]))
    return clip(_CREDENTIAL.sub(r"\1...", text).strip(), most_bytes)


def quotable(error: str, context: str = "", *, of_tenant: bool = False) -> str:
    """Like `fit_to_show`, and without whatever the error repeats of a tenant's SDL or output.

    `context` is the rest of the error's line, which may show that it is about a workload.
    """
    text = fit_to_show(error, _MAX_LENGTH)
    if not (of_tenant or _ABOUT_A_WORKLOAD.search(f"{context} {text}")):
        return text
    text = _TENANTS_TO_THE_END.sub(r"\1 ...", text)
    return _QUOTATION.sub(lambda found: found["name"] or "...", text)
