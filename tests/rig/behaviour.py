"""What differs between provider versions, as one switch each.

Behaviour.of("0.5.4")
Behaviour.of("0.10.6", clamps_available=False)
Behaviour.of("0.16.5", log_format="plain", hides_debug_lines=False)
"""

import dataclasses

LATEST = "0.16.2"


def _since(*version):
    return dataclasses.field(default=True, metadata={"since": version})


@dataclasses.dataclass(frozen=True)
class Behaviour:
    # Before, the working copy was not rebuilt when a lease became active.
    replays_snapshot_for_leases: bool = _since(0, 5, 7)
    # Before, a start-up counter muted the operator nearly always. The stand-in is always mute.
    pushes_on_pod_create_and_delete: bool = _since(0, 5, 12)
    # Before, the price script was given the amounts as ordered.
    prices_committed_amounts: bool = _since(0, 6, 2)
    # Before, a node's allocatable was read once, when the operator started.
    follows_allocatable: bool = _since(0, 6, 5)
    pushes_on_pod_change: bool = _since(0, 6, 7)
    reports_capacity: bool = _since(0, 6, 7)
    # A pod that was counted stays so, but a rejected one is not when the pods are listed again.
    counts_only_scheduled_pods: bool = _since(0, 6, 7)
    # A deleted pod takes whole cores off the count, and what is left is rounded up.
    rounds_deleted_pods: bool = _since(0, 6, 9)
    # Before, log lines were in Tendermint's format.
    logs_in_colour: bool = _since(0, 10, 0)
    # Before, a negative count wrapped around to nearly 2**64.
    clamps_available: bool = _since(0, 10, 6)
    # Before, the log level was ignored.
    hides_debug_lines: bool = _since(0, 16, 5)
    # "json", "plain" or "unknown". Before, `logs_in_colour` told the format.
    log_format: str | None = None

    @classmethod
    def of(cls, version=LATEST, **overrides):
        number = tuple(int(part) for part in version.removeprefix("v").split("."))
        fields = (field for field in dataclasses.fields(cls) if field.metadata)
        switches = {field.name: number >= field.metadata["since"] for field in fields}
        switches["log_format"] = "json" if number >= (0, 16, 5) else None
        return cls(**switches | overrides)
