"""Which class carries out each kind of request."""

from collections.abc import Iterator, Mapping

from akash_ext.actions.cordon.patch import CordonJob
from akash_ext.actions.delete_dead_pods import DeleteDeadPodsJob
from akash_ext.actions.job import AnyJob
from akash_ext.actions.plugin_action import PluginActionJob
from akash_ext.actions.publish_event import PublishEventJob
from akash_ext.actions.refresh_inventory import RefreshInventoryJob
from akash_ext.actions.restart_inventory import RestartInventoryJob
from akash_ext.api.findings import (
    Cordon,
    DeleteDeadPods,
    PluginAction,
    PublishEvent,
    RefreshInventory,
    Request,
    RestartInventory,
)
from akash_ext.config import Config
from akash_ext.kube.permissions import Permission

JOBS: Mapping[type[Request], type[AnyJob]] = {
    PublishEvent: PublishEventJob,
    RefreshInventory: RefreshInventoryJob,
    RestartInventory: RestartInventoryJob,
    Cordon: CordonJob,
    DeleteDeadPods: DeleteDeadPodsJob,
    PluginAction: PluginActionJob,
}


def action_permissions(config: Config) -> Iterator[Permission]:
    for kind, job in JOBS.items():
        if kind.__struct_config__.tag in config.actions.allow:
            yield from job.permissions(config)
