"""Judging what is in the world once, without acting, waiting or storing."""

from collections.abc import Iterable

from akash_ext.config.schema import Config
from akash_ext.engine.gaps import failed_plugin_findings
from akash_ext.engine.judge import LOOP_HOOKS, Judge
from akash_ext.engine.report import Report
from akash_ext.engine.rows import worst_first
from akash_ext.hooks.plugin import Plugin
from akash_ext.sources.world import World
from akash_ext.state.records import HISTORY
from akash_ext.state.store import Store
from akash_ext.tracking.memories import Memories
from akash_ext.tracking.tracker import Tracker


def judge_once(config: Config, plugins: Iterable[Plugin], world: World, store: Store) -> Report:
    """The store gives memory and history. Nothing flushes it."""
    if stored := store.read(HISTORY):
        world.leases.restore(stored)
    tracker = Tracker(Store(), lambda change: None, one_pass=True)
    timeout = config.hooks.timeout_seconds
    judge = Judge(world, plugins, tracker, Memories(store), timeout=timeout, on_answer=None)
    world.update(one_pass=True)
    now = world.clock()
    judge.judge(world.take(), now)
    findings = (*tracker.open_findings(*LOOP_HOOKS), *failed_plugin_findings(judge.failures))
    pods = (pod for pod in world.pods.by_uid.values() if pod.namespace in world.leases.ids)
    return Report(
        now=now,
        cluster=world.cluster,
        findings=tuple(sorted(findings, key=worst_first)),
        pods=tuple(sorted(pods, key=lambda pod: (pod.namespace, pod.name))),
    )
