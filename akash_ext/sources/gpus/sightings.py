"""What one line of a log can tell."""

from msgspec import Struct

from akash_ext.api.agent_facts import GpuCard, GpuEvent


class Driver(Struct, frozen=True):
    version: str


class Mended(Struct, frozen=True):
    """A second try has worked, so the event of the first no longer holds."""

    event: GpuEvent


Sighting = GpuEvent | GpuCard | Driver | Mended
