"""What every check of one call shares: the sources that can be relied on, and the waits."""

from collections.abc import Container, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property

from akash_ext import Cluster, Memory, Remember, Wake
from akash_ext_inventory_gate.hardware import discovery_pod

# A GPU driver loads within this time, and the operator's liveness probe (240 s + 30 s) has fired.
_GRACE = timedelta(minutes=5)


class CheckContext:
    def __init__(
        self,
        cluster: Cluster,
        memory: Memory,
        now: datetime,
        confirm_seconds: float,
        configured_gpus: Mapping[str, int],
    ) -> None:
        self.cluster, self.memory, self.now = cluster, memory, now
        self.configured_gpus = configured_gpus
        self.confirm = timedelta(seconds=confirm_seconds)
        self.grace = min(_GRACE, 5 * self.confirm)
        self.wakes: list[Wake] = []
        # An unknown source is left out, so that its last facts mislead no finding on the others.
        self.status = None if self.lost("provider") else cluster.status
        self.inventory = None if self.lost("inventory") else cluster.inventory
        nodes = {} if self.lost("kubernetes") else cluster.nodes
        self.nodes = {name: node for name, node in nodes.items() if node.allocatable is not None}

    def lost(self, source: str) -> bool:
        known = self.cluster.sources.get(source)
        return known is not None and known.state == "unknown"

    def within(self, wait: timedelta, since: datetime | None) -> bool:
        """Whether the wait is still running. If so, the hook is called again at its end."""
        if since is None or self.now >= since + wait:
            return False
        self.wakes.append(Wake(since + wait))
        return True

    def forget(self, key: str) -> Iterator[Remember]:
        if key in self.memory:
            yield Remember(key, None)

    @cached_property
    def operator_starting(self) -> bool:
        """It discovers the nodes one by one, so its first answers are incomplete."""
        pod = self.cluster.inventory_operator
        if pod is None:
            return False
        return pod.deleting or not pod.ready or self.within(self.confirm, pod.running_since)

    @property
    def operator_run(self) -> str | None:
        """Changes with every restart, whether of the pod or of its container."""
        pod = self.cluster.inventory_operator
        return f"{pod.uid}/{pod.restart_count}" if pod else None

    @cached_property
    def has_all_pods(self) -> bool:
        """False for saved files that hold the nodes, but no pods or only a lease's."""
        is_whole = not self.cluster.knows_part_of("kubernetes")
        return is_whole and any(node.other_pods for node in self.nodes.values())

    @cached_property
    def has_discovery_pods(self) -> bool:
        return any(map(discovery_pod, self.nodes.values()))

    @cached_property
    def faulty_nodes(self) -> Container[str]:
        return self.cluster.faulty_nodes

    @property
    def restart_command(self) -> str:
        namespace, name = self.cluster.provider_namespace, self.cluster.inventory_name
        return f"kubectl -n {namespace} rollout restart deployment/{name}"

    @property
    def restart_advice(self) -> str:
        return f"Restart the inventory operator: {self.restart_command}."
