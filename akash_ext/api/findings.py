"""What hooks return: findings, and the requests that they carry.

Requests are plain data. Only the guard turns one into an action.
"""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

Outcome = Literal["worked", "no-effect", "unknown"]
"""An action's answer. After `unknown`, a finding that outlasts `settle` means no effect."""
ActionResult = Literal["worked", "no-effect", "unknown", "failed", "held"]


class PublishEvent(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="publish-event"):
    """Show a note to the tenant of the finding's namespace, once for each `key`."""

    key: str
    reason: str
    note: str
    """Cut to 1024 bytes. The provider's gateway drops an Event's times, so write them here."""
    pod: str
    service: str
    warning: bool = True
    keep_current: bool = False
    """Replace it when the note changes, and before Kubernetes expires it."""
    min_interval: timedelta = timedelta(minutes=1)
    """With `keep_current`: how long a changed note waits after the one before."""
    afterwards: str = ""
    """A note to take its place once the finding has closed."""


class Cordon(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="cordon"):
    """Keep new pods off the finding's node for as long as an open finding asks."""

    reason: str
    tenants: tuple[str, ...] = ()
    """Owners whose workloads were on the faulty part. Each can cost one node at most."""
    gpus_unusable: bool = False
    """No GPU pod could start there, so a waiting GPU pod is no reason to uncordon."""
    or_taint: bool = False
    """Where the cap forbids a cordon, set a NoSchedule taint. It is removed periodically."""
    insist: bool = False
    """Keep the cordon although a lease's pod waits for the node. Set it only if the admin asks."""
    suspected: bool = False
    """The evidence is weak: uncordon temporarily, with back-off, until the node rejects a pod."""


class RefreshInventory(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag="refresh-inventory"
):
    """Make the inventory operator push a snapshot, by touching a pod of our own."""

    method: Literal["annotate", "recreate"] = "annotate"
    settle: timedelta = timedelta(seconds=1)
    key: str = ""
    """As one of `Finding.requests`, it happens once for each key."""


class RestartInventory(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag="restart-inventory"
):
    """Delete the inventory operator's pod. The provider sees no nodes until it is back."""

    settle: timedelta = timedelta(minutes=5)


class DeleteDeadPods(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="delete-dead-pods"):
    """Delete tenants' ended pods on the finding's node in batches, once their history is stored."""

    only_while_cordoned: bool = False


class RebootNode(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="reboot-node"):
    """Have the agent of the finding's node save the evidence and reboot it. Running pods stop."""

    reason: str
    boot_id: str
    """The boot to end. No other is ever ended by this request."""
    requested_at: datetime | None = None
    """The `at` of the node's `repair_request`. Without it, the agent must see a lost card."""


class PluginAction(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="plugin-action"):
    """Run an action that this plugin declared. It is allowed as `plugin/name`."""

    name: str
    arguments: Mapping[str, Any] = {}
    settle: timedelta = timedelta(minutes=5)


Remedy = RefreshInventory | RestartInventory | DeleteDeadPods | PluginAction
Request = PublishEvent | Cordon | RebootNode | Remedy

BUILT_IN_ACTIONS = tuple(
    str(kind.__struct_config__.tag) for kind in get_args(Request) if kind is not PluginAction
)
REBOOT_NODE = str(RebootNode.__struct_config__.tag)
ACTS_ON = {PublishEvent: "namespace", Cordon: "node", DeleteDeadPods: "node", RebootNode: "node"}
"""The field that a finding must have to make such a request."""


def action_name(request: Request, plugin: str) -> str:
    """The name by which `actions.allow` permits a request."""
    if isinstance(request, PluginAction):
        return f"{plugin}/{request.name}"
    return str(request.__struct_config__.tag)


class Action(Struct, frozen=True, kw_only=True):
    """A plugin's own action. `run` gets the request's arguments, may do I/O and may raise."""

    name: str
    run: Callable[[Mapping[str, Any]], Outcome]
    per_day: int = 3
    cooldown: timedelta = timedelta(minutes=10)


class Poll(Struct, frozen=True, kw_only=True):
    """A plugin's own source, named `plugin/name`. Its hooks find the result in `readings`."""

    name: str
    read: Callable[..., Any]
    """`read()`, or `read(node)` if `per_node`. It runs off the loop, and gives JSON or raises."""
    every: timedelta | float
    """A number is seconds."""
    per_node: bool = False

    @property
    def period(self) -> timedelta:
        return self.every if isinstance(self.every, timedelta) else timedelta(seconds=self.every)


class ActionRecord(Struct, frozen=True, kw_only=True):
    """An action that ran, failed or was blocked."""

    action: str
    summary: str
    result: ActionResult
    started_at: datetime
    finished_at: datetime
    request: Request
    findings: tuple[str, ...] = ()
    """Ids of the findings that asked for it."""
    detail: str | None = None
    """Why the action failed or was blocked."""
    follow_up: bool = False
    """A step that the host added after an action of this kind. No plugin made the request."""
    node: str | None = None
    title: str = ""
    """The action's name in alerts, such as "Restart". Empty if alerts do not mention it."""
    done: str = ""
    """What alerts say once it has run, such as "Restarted the inventory operator"."""
    retry_at: datetime | None = None
    """When a spent budget allows it again, if that is at least a minute away."""

    @property
    def has_run(self) -> bool:
        return self.result not in ("held", "failed")


HOST = "host"
"""The plugin name on the host's own findings."""
Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: Mapping[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


class Diagnosis(Struct, frozen=True, kw_only=True, gc=False):
    """What a tenant is told about a failure."""

    cause: str
    side: Literal["tenant", "provider", "unknown"]
    next_step: str


class RepairState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The repair status of a finding's node. The node's alerts quote the finding's message."""

    until: Annotated[datetime, Meta(tz=True)] | None = None
    """It is under way, and the node's incident sends no alert before this time."""
    gates: Mapping[str, str] = {}
    """By name, why each gate refuses. With `until`, a person is overriding them."""
    requested_at: datetime | None = None
    """The `at` of the `Node.repair_request` that it carries out."""


class Impact(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a finding means to the host and to other plugins, which never go by its code."""

    gpus_unsellable: bool = False
    """The node's GPUs must not be rented out. The node is in `Cluster.faulty_nodes`."""
    only_miscounted: bool = False
    """With `gpus_unsellable`: the GPUs work, and those that Kubernetes has free can be rented."""
    gpus_missing: bool = False
    """The finding explains why fewer GPUs are offered or counted than the node has.

    Without a node: why GPUs that closed orders had reserved are not offered again.
    """
    blocks_bids: bool = False
    """The provider places no bid for the node's GPUs or, without a node, for any."""
    lease_at_risk: bool = False
    """A service of the finding's lease is down or on a failed GPU. Such findings come first."""
    gpu_fault: bool | None = None
    """A GPU or its driver has failed, which may explain tenants' crashes on the node.

    If left at `None`, it is true for a warning or worse that names a failed card, or that comes
    from `gpu_health` and sets `gpus_unsellable` or `Cordon.gpus_unusable`.
    """
    only_symptom: bool = False
    """With `gpu_fault`: only an effect was seen, such as rejected pods, and no failing device."""
    since: Annotated[datetime, Meta(tz=True)] | None = None
    """When the GPU fault began. It explains no exit from before then."""
    pci: str | None = None
    """The address of the card that the finding is about."""
    uuid: str | None = None
    xids: tuple[int, ...] | None = None
    """With `pci`: the card has failed, with these Xids or none, and is recorded as failed."""
    pods_on_card: tuple[str, ...] = ()
    """The pods that had the card when it failed, as `namespace/name`."""
    needs_replacement: bool = False
    """No reboot will fix the hardware, so none is tried unless a person asks."""
    repair: RepairState | None = None
    because_of: str | None = None
    """A node's name. The finding joins that node's incident, if there is one."""
    pod: str | None = None
    """The provider's or the inventory operator's pod, if the finding says why it is down."""
    expires: bool = False
    """The finding is about something past, and closes with time. That resolves nothing."""
    wait_gpus: Literal["wait", "hold", "note"] | None = None
    """`wait-gpus` waits for it; also holds back the inventory operator; or only prints it."""
    resource: str | None = None
    """`cpu`, `gpu`, `memory` or `storage`: the unit of the numbers in `Finding.details`."""

    @property
    def failed_card(self) -> str | None:
        """The card's PCI address, if the finding is about a card's own fault."""
        return self.pci if self.xids is not None else None


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A condition that holds now. Yield it on every call for as long as it holds."""

    code: str
    severity: Severity
    message: str
    title: str = ""
    """A short sentence without names, for headings. By default, the message's first sentence."""
    advice: str = ""
    node: str | None = None
    namespace: str | None = None
    key: str | None = None
    """Tells apart findings with the same code, node and namespace."""
    details: Mapping[str, Any] = {}
    """JSON values, for people and scripts."""
    impact: Impact = Impact()
    """The host fills it in from the keys of `details` that hooks.md lists."""
    sources: tuple[str, ...] = ("kubernetes",)
    """While one of these is unknown it neither opens nor closes, and its requests wait.

    The plugin's own polls may go by their bare names.
    """
    confirm_after: timedelta = timedelta(0)
    alert_after: timedelta = timedelta(0)
    """Its grace time, from when it was first seen. If it closes sooner, no alert is sent."""
    for_tenant: Diagnosis | None = None
    """The only part that a tenant may be shown."""
    requests: tuple[Request, ...] = ()
    """All of these happen."""
    remedies: tuple[Remedy, ...] = ()
    """Tried in order while the finding stays. Running out escalates it, once."""
    escalate: bool = False
    """Call for a person now, without waiting for the remedies."""
    plugin: str = ""
    """Set by the host."""

    @property
    def id(self) -> str:
        node, namespace, key = self.node or "", self.namespace or "", self.key or ""
        return f"{self.plugin}|{self.code}|{node}|{namespace}|{key}"

    @property
    def tenants(self) -> set[str]:
        """The owners that its `Cordon` requests name."""
        cordons = (request for request in self.requests if isinstance(request, Cordon))
        return {tenant for cordon in cordons for tenant in cordon.tenants}

    @property
    def actions(self) -> list[str]:
        """Names of the actions that it asks for."""
        asked = (*self.requests, *self.remedies)
        return list(dict.fromkeys(action_name(request, self.plugin) for request in asked))


def plugin_of(finding_id: str) -> str:
    """Returns the plugin's name from a finding's id."""
    return finding_id.partition("|")[0]


class Remember(Struct, frozen=True):
    """Keep a JSON value in this plugin's memory of the hook's subject. `None` forgets the key."""

    key: str
    value: Any
    keep_for: timedelta | None = None
    """By default 30 days, and for as long as the plugin has an open finding about the subject."""


class Wake(Struct, frozen=True):
    """Call the hook for this subject again at that time, even if nothing changes."""

    at: datetime


class Explain(Struct, frozen=True):
    """From `pod_status`: give the tenant a diagnosis of an `Exit.id` or a `Pod.uid`.

    An exit's is stored with it and lasts; a pod's holds until the next call.
    """

    subject: str
    diagnosis: Diagnosis


class Metric(Struct, frozen=True):
    """A gauge, served as `akash_ext_<plugin>_<name>` until the next call for the same subject."""

    name: str
    value: float
    labels: Mapping[str, str] = {}
    """From `gpu_health`, `node` is added."""


class ExpectedGpus(Struct, frozen=True):
    """How many GPUs the node is meant to rent out, in place of `Node.expected_gpus`.

    Those that it lacks count as unavailable. Give it on every call.
    """

    node: str
    count: Annotated[int, Meta(ge=0, le=100_000)]


Result = Finding | Remember | Wake | Explain | Metric | ExpectedGpus


class Change(Struct, frozen=True, kw_only=True):
    """A finding has opened, escalated or closed. A rise in severity counts as escalating."""

    kind: Literal["opened", "escalated", "closed"]
    finding: Finding
    at: datetime
    opened_at: datetime
    severity: Severity
    """The highest that it has reached; at least `warning` once escalated."""
    reason: str | None = None
    """Why it escalated."""
    needs_person: bool = False
    """The finding has `escalate`, or its remedies ran out. A rise in severity is not enough."""


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A message for the admin: an alert about an incident, or the daily reminder or report."""

    id: str
    at: datetime
    title: str
    lines: tuple[str, ...]
    """The problem, what was done, and the next step. Names in them are not escaped."""
    severity: Severity | None = None
    """The highest that the incident's alerts have had; `None` for the daily report."""
    is_urgent: bool = False
    """A person is needed now."""
    is_end: bool = False
    is_resolved: bool = False
    """With `is_end`: the fault was observed to be gone."""
    tenants_fault: bool = False
    """It is about a lease, and the cause is not known to be on the provider's side."""
    reached: tuple[str, ...] = ()
    """The names that this plugin has yielded for it before."""


class Destination(Struct, frozen=True, kw_only=True):
    """A place to which a plugin sends alerts. The host gives each its own queue and retries."""

    name: str
    """It is stored with undelivered alerts, so keep it stable and free of secrets."""
    send: Callable[[Notice], object]
    """Runs off the loop, may be `async`, and raises if the alert was not delivered."""
    min_severity: Severity = "info"
    tenant_faults: bool = True
    """Whether it also gets notices with `tenants_fault`."""
    only_urgent: bool = False

    def takes(self, notice: Notice) -> bool:
        """Whether the destination wants the notice. The daily report passes any `min_severity`."""
        if notice.tenants_fault and not self.tenant_faults:
            return False
        if self.only_urgent:
            return notice.is_urgent
        severity = notice.severity or self.min_severity
        return SEVERITY_RANK[severity] >= SEVERITY_RANK[self.min_severity]
