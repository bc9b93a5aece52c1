"""The facts about a node's reboot: a person's request, the stored order, and the agent's answer."""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

_Time = Annotated[datetime, Meta(tz=True)]
_BETWEEN_REBOOTS = timedelta(hours=24)


class RepairRequest(Struct, frozen=True, kw_only=True):
    """A person has run `akash-ext repair` during this boot of the node."""

    boot_id: str
    at: _Time


class RebootOrder(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The stored order to a node's agent. It stays afterwards, as the record of the attempt."""

    boot_id: str
    """The only boot that it can end."""
    at: _Time
    expires_at: _Time
    """Like `at`, by the API server's clock."""
    requested_at: _Time | None = None
    """The `RepairRequest.at` that it carries out. Without one, the agent must see a lost card."""

    @property
    def id(self) -> str:
        return f"{self.at:%Y%m%dT%H%M%S.%fZ}"

    def forbids_another(self, boot_id: str | None, now: datetime) -> bool:
        """Whether only a person may have the node rebooted: in the same boot, or within a day."""
        return boot_id == self.boot_id or now < self.at + _BETWEEN_REBOOTS


class RebootAttempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the agent did with the latest order that it took up, in this boot or an earlier one."""

    order: str
    """The `RebootOrder.id`."""
    evidence: str | None = None
    """The folder on the node in which it saved the evidence."""
    error: str | None = None
    """Why it refused, or how the reboot command failed."""
