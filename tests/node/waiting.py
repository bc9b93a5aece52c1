"""The rig's `eventually`, with the patience that an emulated machine needs."""

import functools

from tests.rig import eventually

PATIENCE = 300

until = functools.partial(eventually, timeout=PATIENCE, interval=1)
