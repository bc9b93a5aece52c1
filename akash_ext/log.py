"""The library's logger. Only the command line configures logging."""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_postponed: list[Callable[[], None]] = []
_lock = threading.Lock()


def before_first_line(configure: Callable[[], None]) -> None:
    """Configure logging lazily: importing structlog takes longer than checking a file."""
    _postponed[:] = [configure]


def log() -> "FilteringBoundLogger":
    """The process's structlog if it has been configured, else the standard `logging`."""
    import structlog

    with _lock:
        while _postponed:
            _postponed.pop()()

    if structlog.is_configured():
        logger = structlog.get_logger("akash_ext")
    else:
        # Unconfigured, structlog would print to the stdout of whichever script embeds us.
        logger = structlog.wrap_logger(
            logging.getLogger("akash_ext"),
            processors=[
                structlog.processors.format_exc_info,
                structlog.processors.KeyValueRenderer(key_order=["event"]),
            ],
            wrapper_class=structlog.stdlib.BoundLogger,
        )
    return cast("FilteringBoundLogger", logger)
