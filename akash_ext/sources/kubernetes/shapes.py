"""The few fields of Kubernetes objects that we read.

A field that is not named here is skipped without being decoded. That is what keeps tenants'
`env` and `args` out of our memory, and 10,000 pods cheap.
"""

from msgspec import Raw, field

from akash_ext.sources.decoding import Quantity, Shape, Time


class Owner(Shape):
    kind: str = ""
    name: str = ""
    controller: bool = False


class FieldManager(Shape):
    manager: str = ""
    time: Time | None = None
    fields_v1: Raw = Raw()


class Metadata(Shape):
    name: str
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    owner_references: list[Owner] | None = None
    managed_fields: list[FieldManager] | None = None


class Condition(Shape):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: Time | None = None


class Requirements(Shape):
    requests: dict[str, Quantity] | None = None
    limits: dict[str, Quantity] | None = None


class Container(Shape):
    name: str = ""
    image: str = ""
    resources: Requirements = field(default_factory=Requirements)
    restart_policy: str | None = None
    liveness_probe: Shape | None = None
    startup_probe: Shape | None = None


class Expression(Shape):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None


class Term(Shape):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []


class Selector(Shape):
    node_selector_terms: list[Term] = []


class NodeAffinity(Shape):
    required_during_scheduling_ignored_during_execution: Selector | None = None


class Affinity(Shape):
    node_affinity: NodeAffinity | None = None


class Volume(Shape):
    persistent_volume_claim: Shape | None = None


class Toleration(Shape):
    key: str = ""
    operator: str = ""
    effect: str = ""


class PodSpec(Shape):
    node_name: str | None = None
    containers: list[Container] = []
    init_containers: list[Container] = []
    affinity: Affinity | None = None
    node_selector: dict[str, str] | None = None
    volumes: list[Volume] = []
    overhead: dict[str, Quantity] | None = None
    tolerations: Raw = Raw()
    """Decoded only for the few pods that have no node."""


class Phase(Shape):
    """The body of `running`, `waiting` or `terminated`."""

    reason: str | None = None
    message: Raw = Raw()
    exit_code: int | None = None
    started_at: Time | None = None
    finished_at: Time | None = None
    container_id: str = field(default="", name="containerID")


class ContainerState(Shape):
    running: Phase | None = None
    waiting: Phase | None = None
    terminated: Phase | None = None


class ContainerStatus(Shape):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class PodStatus(Shape):
    phase: str = "Pending"
    reason: str | None = None
    message: str | None = None
    start_time: Time | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class PodObject(Shape):
    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
