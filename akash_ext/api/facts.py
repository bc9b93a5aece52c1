"""What the sources reported, as frozen values. Facts describe; only plugins evaluate.

`Cluster`, at the end, holds them all. No field has text that a tenant's code wrote.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.agent_facts import AgentReport, OomKill, OomScope
from akash_ext.api.chain_facts import Chain
from akash_ext.api.findings import ActionRecord, Diagnosis, Finding
from akash_ext.api.reboots import RebootAttempt, RebootOrder, RepairRequest
from akash_ext.labels import AKASH


class Resources(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """CPU in millicores, GPUs as a count, memory and ephemeral storage in bytes."""

    cpu: int = 0
    gpu: int = 0
    memory: int = 0
    storage: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            cpu=self.cpu + other.cpu,
            gpu=self.gpu + other.gpu,
            memory=self.memory + other.memory,
            storage=self.storage + other.storage,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(
            cpu=self.cpu - other.cpu,
            gpu=self.gpu - other.gpu,
            memory=self.memory - other.memory,
            storage=self.storage - other.storage,
        )

    def __mul__(self, count: int) -> "Resources":
        return Resources(
            cpu=self.cpu * count,
            gpu=self.gpu * count,
            memory=self.memory * count,
            storage=self.storage * count,
        )

    def __bool__(self) -> bool:
        return bool(self.cpu or self.gpu or self.memory or self.storage)

    def as_dict(self) -> dict[str, int]:
        return {"cpu": self.cpu, "gpu": self.gpu, "memory": self.memory, "storage": self.storage}

    def floored(self) -> "Resources":
        """The same amounts, with zero in place of each negative one."""
        if self.cpu >= 0 and self.gpu >= 0 and self.memory >= 0 and self.storage >= 0:
            return self
        return Resources(**{name: max(0, amount) for name, amount in self.as_dict().items()})

    def fits_in(self, room: "Resources") -> bool:
        """As the scheduler sees it: a resource that is not asked for cannot be short."""
        return (
            self.cpu <= max(0, room.cpu)
            and self.gpu <= max(0, room.gpu)
            and self.memory <= max(0, room.memory)
            and self.storage <= max(0, room.storage)
        )


NOTHING = Resources()
UNNAMED_POD, UNNAMED_NODE, UNNAMED_NAMESPACE = "unnamed-pod", "unnamed-node", "unnamed-namespace"


Oom = Literal["yes", "maybe", "no"]


class Exit(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One end of a container or of a whole pod, or a service's pods that a kubelet rejected."""

    id: str
    """The same for one exit however often, and in whichever state, Kubernetes shows it."""
    service: str
    pod: str
    at: datetime
    """`finished_at`, or the nearest known time where no container ran."""
    container: str | None = None
    container_id: str = ""
    """The first 12 digits of the runtime's id."""
    init: bool = False
    sidecar: bool = False
    """The container is not the service's own. The provider's cluster added it to the pod."""
    node: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    """The pod's reason (`Evicted`), else the termination's (`OOMKilled`, `Error`)."""
    message: str | None = None
    """What the kubelet said about the pod. Never the container's termination message."""
    signs: tuple[str, ...] = ()
    """Names of known phrases in the container runtime's message, listed in hooks.md."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    restarted_at: datetime | None = None
    restart_count: int = 0
    """The container's count when `restarted_at` was seen, else when the exit was."""
    limits: Resources = NOTHING
    """The container's own. Where the whole pod ended, the sum over its containers."""
    image: str = ""
    """The container's, as the SDL names it."""
    is_inferred: bool = False
    """Only the restart was seen. The kubelet deleted the container before reporting its end."""
    rejected_pods: int = 0
    """If not 0, nothing ran: this is the latest of so many pods that a kubelet rejected."""
    has_probe: bool = False
    """The container has a liveness or startup probe."""
    failed_probe: Literal["liveness", "startup"] | None = None
    """The kubelet's Event says that it stopped the container because this probe failed."""
    oom_kill: OomScope | None = None
    """The node's kernel killed a process in it just before, since this memory had run out."""
    oom_ruled_out: bool = False
    """The node's agent was following the kernel log at the time, and reported no such kill."""
    seen_at: datetime | None = None
    """When it entered the history. The fields from here on are set only there."""
    diagnosis: Diagnosis | None = None
    diagnosed_by: str | None = None
    """The plugin that gave `diagnosis`, unless that is only a fallback."""

    @property
    def oom(self) -> Oom:
        """Whether it was an OOM kill. Only the kernel log or `OOMKilled` is certain; 137 is not."""
        if self.oom_kill or self.reason == "OOMKilled":
            return "yes"
        is_sigkill = self.exit_code == 137 and self.reason == "Error"
        return "maybe" if is_sigkill and not (self.oom_ruled_out or self.failed_probe) else "no"

    @property
    def ran_for(self) -> timedelta | None:
        """From the container's start to its end. After a reboot, that end is the next boot."""
        return self.finished_at - self.started_at if self.started_at and self.finished_at else None


class NodeRequirement(Struct, frozen=True, gc=False):
    """One condition of a pod's node selector or required node affinity."""

    key: str
    """A label, or `metadata.name` for the node's name."""
    operator: str
    values: tuple[str, ...] = ()


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    """A pod. The container fields describe its failing container, an init container first."""

    namespace: str
    name: str
    uid: str = ""
    service: str = ""
    """The SDL service; empty outside leases."""
    app: str = ""
    """The label `app.kubernetes.io/name`, else `app`."""
    node: str | None = None
    phase: str = "Running"
    ready: bool = True
    deleting: bool = False
    created_at: datetime | None = None
    controller_kind: str | None = None
    controller_name: str | None = None
    requests: Resources = NOTHING
    """As the scheduler counts them, with `overhead`."""
    overhead: Resources = NOTHING
    """What its runtime class adds, as for a Kata virtual machine."""
    limits: Resources = NOTHING
    """The sum over its containers."""
    required_labels: tuple[str, ...] = ()
    """Labels that a node must carry to run it."""
    node_terms: tuple[tuple[NodeRequirement, ...], ...] = ()
    """A node must meet all the requirements of one term. Set only while the pod has no node."""
    tolerates_hold: bool = False
    """akash-ext's taint does not keep it off a node. Set only while the pod has no node."""
    tolerates_cordon: bool = False
    """The same for a cordon."""
    has_volumes: bool = False
    """It claims a persistent volume, which may tie it to its node."""
    reason: str | None = None
    """The pod's reason, else the termination's, else the waiting one, else the scheduler's."""
    message: str | None = None
    """What the kubelet or the scheduler said about the pod."""
    runtime_error: str | None = None
    """Why the container runtime cannot start the container. Never set for a lease's pod."""
    container: str | None = None
    container_id: str = ""
    """The first 12 digits of the runtime's id."""
    image: str = ""
    """As the SDL names it."""
    container_limits: Resources | None = None
    """The container's own, where they differ from `limits`."""
    oom_kill: OomKill | None = None
    """The kernel killed one process of the running container, and not the whole container."""
    sandbox_oom_kill: OomKill | None = None
    """The kernel killed the pod's sandbox, and no container has started since."""
    init: bool = False
    sidecar: bool = False
    """The container is not the service's own. The provider's cluster added it to the pod."""
    restart_count: int = 0
    waiting_reason: str | None = None
    running_since: datetime | None = None
    exits: tuple[Exit, ...] = ()
    """The exits that its status still shows; the failing container's latest comes last."""

    @property
    def ended(self) -> bool:
        return self.phase in ("Failed", "Succeeded")

    @property
    def admitted(self) -> bool:
        """Whether a kubelet has taken it on, and it has not ended."""
        return not self.ended and (self.phase != "Pending" or self.container is not None)

    @property
    def last_exit(self) -> Exit | None:
        return self.exits[-1] if self.exits else None

    @property
    def describe_command(self) -> str:
        """The command that describes the pod, or finds it if a saved file does not name it."""
        if self.namespace == UNNAMED_NAMESPACE:
            selector = (
                "" if self.name == UNNAMED_POD else f" --field-selector metadata.name={self.name}"
            )
            return f"kubectl get pods -A -o wide{selector}"
        what = "pods" if self.name == UNNAMED_POD else f"pod {self.name}"
        return f"kubectl -n {self.namespace} describe {what}"

    @property
    def crash_log_command(self) -> str:
        """The command that prints the log of the run that ended, else `describe_command`."""
        if not self.exits or self.namespace == UNNAMED_NAMESPACE or self.name == UNNAMED_POD:
            return self.describe_command
        # A table shows neither images nor containers' names.
        which = f"-c {self.container}" if self.container and self.image else "--all-containers"
        previous = "" if self.ended else " --previous"
        return f"kubectl -n {self.namespace} logs {self.name} {which}{previous}"


class LeaseId(Struct, frozen=True, kw_only=True, gc=False):
    """Read from the namespace's labels, which a tenant cannot set."""

    owner: str
    dseq: int
    gseq: int
    oseq: int
    provider: str

    def __str__(self) -> str:
        return f"{self.owner}/{self.dseq}/{self.gseq}/{self.oseq}"

    @property
    def brief(self) -> str:
        """For people, as in `1234567 (akash1qq..7x2p)`."""
        owner = self.owner if len(self.owner) < 16 else f"{self.owner[:8]}..{self.owner[-4:]}"
        return f"{self.dseq} ({owner})"


class Lease(Struct, frozen=True, kw_only=True):
    namespace: str
    id: LeaseId | None = None
    """`None` for pods from a file that lacks their namespace."""
    pods: tuple[Pod, ...] = ()
    """All that have not ended, and the newest few that have."""
    dead_pods: int = 0
    """How many ended pods exist, listed in `pods` or not."""
    history: tuple[Exit, ...] = ()
    """The newest exits of each service, oldest first. It outlives the pods.

    All of a service's rejected pods are one entry.
    """
    exit_counts: Mapping[str, int] = {}
    """All exits by service, also those no longer in `history`. Rejected pods are no exits."""
    ended_at: datetime | None = None
    """When its namespace was seen to go."""


_MODEL_LABEL = f"{AKASH}/capabilities.gpu.vendor."
# NVIDIA by vendor, with or without the PCI class. AMD by class alone, since its vendor id is
# also that of the display chip in many a CPU.
_NFD_LABEL = re.compile(
    r"feature\.node\.kubernetes\.io/"
    r"(pci-(03\w\w_)?10de\.present|pci-(0380|1200)_1002\.present|amd-gpu)"
)
_GOOD_IF_TRUE = re.compile(r"(?<!Not)(Ready|Healthy|Available|Voter|OK)$")


class Hold(Struct, frozen=True, kw_only=True):
    """A cordon or taint that akash-ext set, as recorded on the node."""

    kind: Literal["cordon", "taint"]
    reason: str
    since: datetime
    findings: tuple[str, ...] = ()
    """Ids of the findings that it was set for."""
    labels: Mapping[str, str] = {}
    """The node's Akash labels at the time, which the inventory operator strips on a cordon."""
    gpus: int = 0
    """The node's GPUs at the time. Stripping the labels can remove the device plugin."""
    tenants: tuple[str, ...] = ()
    in_force: bool = True
    """False once a person has removed the cordon or taint, or may have."""
    owner_unknown: bool = False
    """The node is cordoned, and Kubernetes no longer shows whether by us or by a person."""
    until: datetime | None = None
    """Set by `maintenance --cordon`. The cordon stays until then, whatever happens."""


class Node(Struct, frozen=True, kw_only=True, dict=True):
    name: str | None
    """`None` for a saved kernel log, which does not say where it is from."""
    uid: str = ""
    address: str | None = None
    """Its internal IP, else its external one. In a URL, an IPv6 address needs brackets."""
    ready: bool = True
    ready_since: datetime | None = None
    """When `ready` last changed."""
    boot_id: str | None = None
    unschedulable: bool = False
    """Cordoned, by anyone."""
    taints: tuple[str, ...] = ()
    """Keys of the taints that keep a lease's pod away."""
    hold: Hold | None = None
    labels: Mapping[str, str] = {}
    conditions: Mapping[str, str] = {}
    """Each condition's status by type, as in `{"DiskPressure": "False"}`."""
    condition_messages: Mapping[str, str] = {}
    """The message of each of `bad_conditions` that has one."""
    capacity: Resources | None = None
    allocatable: Resources | None = None
    gpus_by_resource: Mapping[str, int] = {}
    """The parts of `allocatable.gpu`, as in `{"nvidia.com/gpu": 4, "amd.com/gpu": 2}`."""
    other_gpus: Mapping[str, int] = {}
    """Allocatable GPU resources that Akash does not count, such as `nvidia.com/mig-1g.10gb`."""
    cleared_at: datetime | None = None
    """When `akash-ext clear-fault` was last run for it."""
    maintenance_until: datetime | None = None
    """Set while `akash-ext maintenance` is in force for it."""
    repair_request: RepairRequest | None = None
    reboot_order: RebootOrder | None = None
    """Like `repair_request`, the latest one, which may be of an earlier boot."""
    agent: AgentReport | None = None
    """`None` if no agent has reported from it."""
    used: Resources = NOTHING
    """Requests of the pods that have not ended."""
    overhead: Resources = NOTHING
    """The part of `used` that is pod overhead, which the inventory operator does not count."""
    lease_pods: tuple[Pod, ...] = ()
    """Tenants' pods that have not ended."""
    other_pods: tuple[Pod, ...] = ()
    """All other pods that have not ended."""
    dead: Resources = NOTHING
    """Requests of the ended pods, which the inventory operator counts; rejected ones for a time."""
    dead_pods: int = 0
    """How many ended pods `DeleteDeadPods` would delete."""
    awaits_recount: bool = False
    """We are deleting its dead pods, and the inventory operator's CPU count may be too low."""
    rejections: tuple[Pod, ...] = ()
    """The newest tenant pods that the kubelet refused with `UnexpectedAdmissionError`."""

    @property
    def free(self) -> Resources | None:
        """What the scheduler could still place here."""
        return None if self.allocatable is None else self.allocatable - self.used

    @property
    def bad_conditions(self) -> list[str]:
        """The types of the conditions that report a problem. Most do so by being true."""
        return [
            name
            for name, status in self.conditions.items()
            if status == ("False" if _GOOD_IF_TRUE.search(name) else "True")
        ]

    @property
    def pressures(self) -> list[str]:
        """What the kubelet is short of, going by conditions and taints: `disk`, `memory`, `pid`."""
        signs = {name.lower() for name in self.bad_conditions}
        signs |= {key.removeprefix("node.kubernetes.io/").replace("-", "") for key in self.taints}
        return [each for each in ("disk", "memory", "pid") if f"{each}pressure" in signs]

    @property
    def describe_command(self) -> str:
        """The command that describes the node, or all nodes if a saved file does not name it."""
        is_named = self.name not in (None, UNNAMED_NODE)
        return f"kubectl describe node {self.name}" if is_named else "kubectl describe nodes"

    @property
    def requested(self) -> Resources:
        """`used` without pod overhead, as the inventory operator counts it."""
        return self.used - self.overhead

    @property
    def held(self) -> bool:
        """Whether akash-ext keeps pods off it now."""
        return self.hold is not None and self.hold.in_force

    @property
    def reboot_attempt(self) -> RebootAttempt | None:
        """What the agent has done with `reboot_order`."""
        order, attempt = self.reboot_order, self.agent.reboot_attempt if self.agent else None
        return attempt if order and attempt and attempt.order == order.id else None

    @property
    def takes_pods(self) -> bool:
        """Ready, and neither cordoned nor tainted."""
        return self.ready and not self.unschedulable and not self.taints

    def suits(self, pod: Pod) -> bool:
        """Whether it has the labels that the pod needs, or had them before our cordon."""
        stripped = self.hold.labels if self.hold else {}
        labelled = all(label in self.labels or label in stripped for label in pod.required_labels)
        return labelled and not self._is_ruled_out_by(pod)

    def fits(self, pod: Pod) -> bool:
        """Whether the node has the labels and the room for the pod now, cordoned or not."""
        labelled = all(label in self.labels for label in pod.required_labels)
        has_room = self.free is not None and pod.requests.fits_in(self.free)
        return labelled and has_room and not self._is_ruled_out_by(pod)

    def would_fit(self, pod: Pod) -> bool:
        """Whether the pod may fit once the node is uncordoned, and has its labels and GPUs back."""
        if (room := self.room_when_open) is None or self._is_ruled_out_by(pod):
            return False
        if self.akash_labels:
            return self.suits(pod) and pod.requests.fits_in(room)
        # After a boot or an uncordon the labels are not back yet, and could be any that a lease
        # needs.
        suited = all(key in self.labels or key.startswith(AKASH) for key in pod.required_labels)
        counted = any(self._gpu_counts().values())
        return suited and (pod.requests if counted else replace(pod.requests, gpu=0)).fits_in(room)

    @property
    def room_when_open(self) -> Resources | None:
        """`free`, with the GPUs that a cordon or a boot has taken away with the device plugin."""
        if self.allocatable is None or self.allocatable.gpu or any(self.other_gpus.values()):
            return self.free
        counts = self._gpu_counts()
        return self.allocatable + Resources(gpu=counts["hold"] or max(counts.values())) - self.used

    @property
    def akash_labels(self) -> Mapping[str, str]:
        """The node's Akash labels, or those that it had before our cordon."""
        present = {key: value for key, value in self.labels.items() if key.startswith(AKASH)}
        return present or (self.hold.labels if self.hold else {})

    @cached_property
    def expected_gpus(self) -> int:
        """How many GPUs the node should have: the most that any source reports."""
        return max(self._gpu_evidence.values(), default=0)

    @property
    def gpu_evidence(self) -> dict[str, int]:
        """The number of GPUs that each source reports at least.

        Sources that see none are omitted.
        """
        return dict(self._gpu_evidence)

    @cached_property
    def _gpu_evidence(self) -> dict[str, int]:
        set_labels = (label for label, value in self.labels.items() if value == "true")
        said = self._gpu_counts() | {
            "nfd": int(any(map(_NFD_LABEL.fullmatch, set_labels))),
            "gpu-label": int(self.labels.get("nvidia.com/gpu.present") == "true"),
        }
        return {source: count for source, count in said.items() if count}

    def _is_ruled_out_by(self, pod: Pod) -> bool:
        terms = pod.node_terms
        return bool(terms) and all(any(map(self._contradicts, term)) for term in terms)

    def _contradicts(self, required: NodeRequirement) -> bool:
        """A missing label contradicts nothing, because a cordon or a boot may have removed it."""
        value = self.name if required.key == "metadata.name" else self.labels.get(required.key)
        if value is None:
            return False
        match required.operator:
            case "In":
                return value not in required.values
            case "NotIn":
                return value in required.values
        return required.operator == "DoesNotExist"

    def _gpu_counts(self) -> dict[str, int]:
        registered = max((self.capacity or NOTHING).gpu, (self.allocatable or NOTHING).gpu)
        # Each model's label has variants for memory and interface, with the same cards.
        by_model = (
            _label_count(value)
            for label, value in self.labels.items()
            if label.startswith(_MODEL_LABEL)
            and ".ram." not in label
            and ".interface." not in label
        )
        return {
            "kubelet": registered + sum(self.other_gpus.values()),
            "hold": self.hold.gpus if self.hold else 0,
            "agent": len(self.agent.cards) if self.agent else 0,
            "gfd": _label_count(self.labels.get("nvidia.com/gpu.count", "")),
            "akash-labels": sum(by_model),
        }


def _label_count(value: str) -> int:
    """Labels were once set by hand, to `true`."""
    return int(value) if value.isdecimal() and len(value) < 6 else int(value == "true")


OrderOutcome = Literal["open", "won", "lost", "closed", "declined", "timeout"]
DeclineReason = Literal[
    "attributes", "unsupported", "capacity", "screen", "script-refused", "script-failed",
    "price-too-high", "denomination", "order-gone", "wallet-empty", "sequence-mismatch",
    "fee-too-low", "chain-unreachable", "chain-error", "reclamation", "window-invalid",
    "not-logged",
]  # fmt: skip


class OrderUnit(Struct, frozen=True, kw_only=True):
    """One service of an order. `resources` is for one replica, RAM volumes counted as memory."""

    resources: Resources
    count: int = 1
    gpu_model: str | None = None


class Order(Struct, frozen=True, kw_only=True):
    id: str | None = None
    """`owner/dseq/gseq/oseq`. The price script is not told it."""
    owner: str | None = None
    units: tuple[OrderUnit, ...] = ()
    """Empty for an order from a log without debug lines."""
    outcome: OrderOutcome = "open"
    reason: DeclineReason | None = None
    """Why it was declined."""
    detail: str | None = None
    """The provider's error; for `capacity`, what was short, where its log shows that."""
    held: bool = False
    """The log shows the order's reservation, and no release yet."""
    reserved_at: datetime | None = None
    """Like the other times, `None` also where the log has no dates."""
    bid_at: datetime | None = None
    placed: bool = False
    """The log shows the chain accepting a new bid, and not one found again after a restart."""
    ended_at: datetime | None = None
    """When the outcome became known."""
    released_at: datetime | None = None
    """When the provider dropped the reservation from its list."""

    @property
    def total(self) -> Resources:
        if len(self.units) == 1 and self.units[0].count == 1:
            return self.units[0].resources  # the usual order, and every open bid is summed often
        return sum((unit.resources * unit.count for unit in self.units), NOTHING)


class Bidding(Struct, frozen=True, kw_only=True):
    """What has become of the orders in as much of the provider's log as was read."""

    seen: int = 0
    bid: int = 0
    won: int = 0
    declined: Mapping[str, int] = {}
    """By `DeclineReason`."""
    since_bid: Mapping[str, int] = {}
    """The same since the last bid that was placed. The reason that came last is last."""
    latest: Mapping[str, Order] = {}
    """The last order declined for each reason."""
    given_up: tuple[Order, ...] = ()
    """The last leases given up because a service stayed down; again with `detail` if not closed."""
    unclosed: tuple[Order, ...] = ()
    """The last bids that it failed to close, with the error as `detail`."""


class Bid(Struct, frozen=True, kw_only=True):
    """One answer that akash-ext gave to the price script."""

    order: Order
    at: datetime
    refusal: str | None = None
    """Why the provider was told not to bid; `None` if it was free to."""
    open: bool = False
    """The bid was allowed, and has not been seen to leave `pending` or become a lease."""


def signed(printed: int) -> int:
    """The provider casts its figures to unsigned, so that -1 comes out as 2**64 - 1."""
    return printed - 2**64 if printed >= 2**63 else printed


def is_possible(available: float, allocatable: float | None) -> bool:
    """Whether a figure of `/status` is neither negative, wrapped nor above the node's size."""
    return 0 <= available < 2**63 and (allocatable is None or available <= allocatable)


class OfferedNode(Struct, frozen=True, kw_only=True):
    """One node of `/status`. Providers before v0.5 give neither name nor allocatable."""

    name: str | None
    available: Resources
    """As printed, so a count that wrapped is near 2**64."""
    allocatable: Resources | None = None

    def signed_available(self, resource: str) -> int | None:
        """The figure before the provider cast it to unsigned; `None` if rounding lost it."""
        printed = self.available.as_dict()[resource]
        if signed(printed) == printed:
            return printed
        # `jq` and browsers print a float's shortest digits: 2**64 - 1 as 18446744073709552000.
        rounded = printed >= 2**64 or Decimal(repr(float(printed))) == printed
        return None if rounded else signed(printed)

    def is_impossible(self, resource: str) -> bool:
        """Whether the available amount has wrapped, or is above allocatable."""
        limit = getattr(self.allocatable, resource) if self.allocatable else None
        return not is_possible(getattr(self.available, resource), limit)


class Reservation(Struct, frozen=True, kw_only=True):
    """One entry of `pending` or `active`. It carries no order id."""

    resources: Resources
    volumes: Mapping[str, int] = {}
    """Bytes by storage class. The class `ram` is charged to a node's memory."""

    @property
    def on_nodes(self) -> Resources:
        """What it takes from the nodes' available amounts."""
        return self.resources + Resources(memory=self.volumes.get("ram", 0))


class ProviderStatus(Struct, frozen=True, kw_only=True):
    nodes: tuple[OfferedNode, ...] = ()
    pending: tuple[Reservation, ...] = ()
    active: tuple[Reservation, ...] = ()
    storage: Mapping[str, int] = {}
    """Available bytes by storage class."""
    ready: bool = True
    """False until the provider has had a first snapshot from the inventory operator."""
    reclamation_window: timedelta | None = None
    """The notice that the provider's bids promise before it closes a lease."""

    @property
    def signed_storage(self) -> dict[str, int]:
        """`storage`, negative where it has wrapped."""
        return {name: signed(size) for name, size in self.storage.items()}


class LeaseTimeout(Struct, frozen=True, kw_only=True):
    """How long a service may stay down, on average, before the provider closes its lease."""

    seconds: float | None = None
    assumed: bool = False
    """The setting could not be read, so this is a default that the admin may have changed."""
    needs_notice: bool = False
    """The provider offers a reclamation window, so the chain refuses to close its new leases."""
    shortest_seconds: float | None = None
    """The least that it can be. `None` unless the provider's own settings were read."""

    def __str__(self) -> str:
        """As in "it closes the lease after about 2 hours"."""
        if self.needs_notice:
            return "only after a reclamation notice (older leases may get none)"
        if self.seconds is None:
            return "after about 8 minutes, unless its default was changed"
        units = ((3600, "hours"), (60, "minutes"), (1, "seconds"))
        size, unit = next((each for each in units if self.seconds >= 1.5 * each[0]), units[-1])
        caveat = ", unless its default was changed" if self.assumed else ""
        return f"after about {round(self.seconds / size)} {unit}{caveat}"


class InventoryNode(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Resources
    allocated: Resources = NOTHING
    gpu_models: tuple[str, ...] = ()
    """One model name for each card that the operator recognised."""
    storage_classes: tuple[str, ...] = ()


class InventoryStorage(Struct, frozen=True, kw_only=True):
    allocatable: int
    allocated: int = 0


class Inventory(Struct, frozen=True, kw_only=True):
    """The inventory operator's `/v1/inventory`. It does not include reservations."""

    nodes: tuple[InventoryNode, ...] = ()
    storage: Mapping[str, InventoryStorage] = {}


class Source(Struct, frozen=True, kw_only=True):
    """`unknown` is failing or stale. `absent` is not in use, and blocks nothing."""

    name: str
    state: Literal["ok", "unknown", "absent"]
    error: str | None = None
    nodes: tuple[str, ...] = ()
    """For a per-node poll, the nodes on which it is unknown."""

    @property
    def is_poll(self) -> bool:
        """Whether it is a plugin's own."""
        return "/" in self.name

    def is_unknown(self, node: str | None = None) -> bool:
        """Whether the source is unknown for that node or, without one, for any."""
        return self.state == "unknown" and (not node or not self.nodes or node in self.nodes)


class LoggedError(Struct, frozen=True, kw_only=True):
    """Like error lines of a saved log, or like Warning Events."""

    program: str
    """Such as `provider`, `kernel` or `kubernetes`. Empty for a log that may be a tenant's."""
    text: str
    """The first of them, without what it quotes of a lease. Empty if `program` is."""
    subject: str | None = None
    """What it names: `lease 7`, `node gpu1`, `pod/web-0`, a card's UUID or a Helm release."""
    namespace: str | None = None
    """Of the object or the release."""
    fatal: bool = False
    """The program ended with it."""
    frame: str | None = None
    """The first file and line of its stack trace outside Go's runtime."""
    origin: str = ""
    """The file and line of the first."""
    count: int = 1


_NEEDED_BY_THE_PROVIDER = re.compile(r"akash-node-|operator-(hostname|ip)-")


class Paste(Struct, frozen=True, kw_only=True):
    """What saved files contain beyond the facts that a live cluster has too."""

    partial: tuple[str, ...] = ()
    """Sources of which they hold only a part, so that what they lack may well exist.

    `reservations` stands for those of `/status`.
    """
    errors: tuple[LoggedError, ...] = ()
    versions: Mapping[str, str] = {}
    """Of the `provider` and the `inventory operator`, as in `0.6.2`."""
    replicas: Mapping[str, tuple[int, int]] = {}
    """By service, how many are available and how many are wanted."""
    system_pods: tuple[Pod, ...] = ()
    """Pods outside any lease."""
    torn_down: tuple[str, ...] = ()
    """The dseq of each lease that the provider's log shows being torn down."""

    def awaited_by(self, provider: Pod | None) -> Pod | None:
        """The RPC node or operator that is down, if the provider is not ready and so may wait."""
        if provider is None or provider.ready:
            return None
        down = (pod for pod in self.system_pods if not (pod.ready or pod.ended))
        return next((pod for pod in down if _NEEDED_BY_THE_PROVIDER.match(pod.name)), None)


class Cluster(Struct, frozen=True, kw_only=True):
    """All facts about the cluster. Those from an unknown source are the last that were seen."""

    nodes: Mapping[str, Node] = {}
    """By name. The nameless node of a saved kernel log is under `""`."""
    leases: Mapping[str, LeaseId | None] = {}
    """The live leases, by namespace."""
    pending_pods: tuple[Pod, ...] = ()
    """Tenants' pods that the scheduler has tried and failed to place."""
    status: ProviderStatus | None = None
    """The provider's `/status`."""
    status_read_at: datetime | None = None
    """`/status` is read seldom, so it may predate a recent order or action."""
    inventory: Inventory | None = None
    inventory_operator: Pod | None = None
    """The inventory operator's current pod."""
    provider_pod: Pod | None = None
    provider_error: str | None = None
    """The last error in the provider's log before its container last ended."""
    provider_namespace: str = "akash-services"
    provider_name: str = "akash-provider"
    inventory_name: str = "operator-inventory"
    """The name of the inventory operator's Deployment. All three names are as configured."""
    tenant_public_url: str = ""
    """Where tenants reach the status endpoint, if `http.tenant_public_url` is set."""
    provider_stopped: bool = False
    """The provider is scaled to 0, as it is for maintenance."""
    lease_timeout: LeaseTimeout = LeaseTimeout()
    """As the provider is configured. In text, use `lease_deadline`."""
    chain: Chain | None = None
    """`None` until the chain has been read, and if it is not read."""
    storage_classes: Mapping[str, bool] = {}
    """Whether each carries the label `akash.network=true`."""
    orders: tuple[Order, ...] = ()
    """From the provider's log: those still reserved, and the latest others."""
    bidding: Bidding | None = None
    """`None` without the provider's log."""
    log_not_understood: bool = False
    """The provider's log was last read in a form that we do not know, so its source is unknown."""
    dropped: Resources | None = None
    """Reservations dropped since the operator's last push; `None` without the log's debug lines."""
    screening_since: datetime | None = None
    """Since when this process is the one to screen bids; `None` if paused, standby or dry run."""
    bids: tuple[Bid, ...] = ()
    """Recent answers to the price script, oldest first."""
    refusals: int = 0
    """How many times this process has told the price script not to bid."""
    actions: tuple[ActionRecord, ...] = ()
    """Recent actions other than Events, oldest first."""
    findings: tuple[Finding, ...] = ()
    """The open findings of earlier hooks; for the two screens, of all but `pod_status`."""
    sources: Mapping[str, Source] = {}
    """By name, the plugins' polls included."""
    dismissed: Mapping[str, datetime] = {}
    """When `akash-ext dismiss` was last run, by `code` or `code node`. See `dismissed_at`."""
    allowed_actions: tuple[str, ...] = ()
    """As `actions.allow`."""
    paused: bool = False
    alerts_work: bool | None = None
    """Alerts have a destination, and none is failing. `None` in `check`."""
    one_pass: bool = False
    """True in `check`, where no action and no later call follows."""
    paste: Paste | None = None
    """Set where `check` reads saved files, other than a bundle."""

    @property
    def lease_deadline(self) -> LeaseTimeout:
        """`lease_timeout` as it applies, given the provider's reclamation window."""
        offers_window = bool(self.status and self.status.reclamation_window)
        return replace(self.lease_timeout, needs_notice=offers_window)

    @property
    def faulty_nodes(self) -> dict[str, list[Finding]]:
        """Nodes whose GPUs cannot be trusted, each with the `findings` that say so."""
        faulty: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if finding.node and finding.impact.gpus_unsellable:
                faulty.setdefault(finding.node, []).append(finding)
        return faulty

    @property
    def withheld_nodes(self) -> set[str]:
        """The `faulty_nodes` that are not merely miscounted, and that a bid screen should omit.

        As with cordons, faults on cards that one tenant was using withhold one node at most.
        """
        faulty, withheld, charged = self.faulty_nodes, set(), set[str]()
        cordoned = {name for name in faulty if name in self.nodes and self.nodes[name].held}
        for name in sorted(faulty, key=lambda name: (name not in cordoned, name)):
            tenants = [each.tenants for each in faulty[name] if not each.impact.only_miscounted]
            if not all(map(charged.intersection, tenants)):
                withheld.add(name)
                charged.update(*tenants)
        return withheld

    def pods_waiting_for(self, node: Node) -> list[Pod]:
        """Those of `pending_pods` that would fit the node once it is uncordoned."""
        return [pod for pod in self.pending_pods if node.would_fit(pod)]

    def lease_name(self, namespace: str) -> str:
        """The lease's `LeaseId.brief`, or its namespace if the id is not known."""
        return lease.brief if (lease := self.leases.get(namespace)) else namespace

    def dismissed_at(self, code: str, node: str | None = None) -> datetime | None:
        """When the admin last dismissed the code, for that node or for all."""
        times = map(self.dismissed.get, (code, f"{code} {node}"))
        return max(filter(None, times), default=None)

    def knows_part_of(self, source: str | None) -> bool:
        """Whether saved files hold only an excerpt of it, such as one node of several."""
        return self.paste is not None and source in self.paste.partial

    def knows(self, *sources: str) -> bool:
        """Whether all of these sources are ok."""
        return all(name in self.sources and self.sources[name].state == "ok" for name in sources)


def unknown_sources(cluster: Cluster) -> frozenset[Source]:
    return frozenset(source for source in cluster.sources.values() if source.is_unknown())


def depends_on_any(finding: Finding, unknown: Iterable[Source]) -> bool:
    return any(each.name in finding.sources and each.is_unknown(finding.node) for each in unknown)
