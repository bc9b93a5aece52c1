"""Reading the live cluster once, for the commands that never write."""

from akash_ext.config.schema import Config
from akash_ext.errors import Unavailable
from akash_ext.kube.client import Kube
from akash_ext.sources.live import LiveSources
from akash_ext.sources.world import World
from akash_ext.state.shelf import Shelf
from akash_ext.state.store import Store
from akash_ext.threads import attempt


def read_live(config: Config, world: World) -> Store:
    """Fill the world, and give the stored memory and history. What fails is marked unknown."""
    kube = Kube(config.kubernetes, read_only=True)
    store = Store(Shelf(kube, config.state.namespace))
    try:
        loading = attempt("load", store.load)
        LiveSources(kube, config, world).read_once()
        loading.result()
        if problem := store.newer_format or next((f"{n} is damaged" for n in store.damaged), None):
            world.set_source("state", "unknown", problem)
    except Unavailable as error:
        world.set_source("state", "unknown", str(error))
    finally:
        kube.close()
    return store
