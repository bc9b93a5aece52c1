"""What the provider said before it died."""

import re
from collections.abc import Iterable

from akash_ext.sources.provider.declines import fit_to_show
from akash_ext.sources.provider.log_lines import uncoloured

# From the start of a line, where a tenant's text never stands.
_FATAL = re.compile(rb"Error: |panic: |fatal error: ")
_ERROR = re.compile(rb"E\[[\d|:.-]+\] |\d\d?:\d\d[AP]M ERR ")


def last_error(lines: Iterable[bytes]) -> str | None:
    """The line with which it gave up, else the last error that was not about one order or lease."""
    plain = [uncoloured(line) for line in lines][::-1]
    fatal = (line for line in plain if _FATAL.match(line))
    errors = (
        line for line in plain if _ERROR.match(line) and not re.search(rb" (order|lease)=", line)
    )
    found = next(fatal, None) or next(errors, None)
    return fit_to_show(found.decode(errors="replace")) if found else None
