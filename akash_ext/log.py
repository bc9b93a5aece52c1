"""The library's logger. Only the command line configures logging."""

import logging

import structlog
from structlog.typing import FilteringBoundLogger

# Unconfigured, structlog would print to the stdout of whichever script embeds us.
_THROUGH_LOGGING = structlog.wrap_logger(
    logging.getLogger("akash_ext"),
    processors=[
        structlog.processors.format_exc_info,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
)


def log() -> FilteringBoundLogger:
    """The process's structlog if it has been configured, else the standard `logging`."""
    logger: FilteringBoundLogger = (
        structlog.get_logger("akash_ext") if structlog.is_configured() else _THROUGH_LOGGING
    )
    return logger
