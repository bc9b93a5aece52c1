"""The real programs still answer as recorded. For a release that has no record, one is written."""

import json
import time

from tests.records import story
from tests.records.compare import comparable
from tests.rig import eventually

_STILL_SECONDS = 1.5


class Site:
    def __init__(self, provider):
        self._provider, self._tenant = provider, provider.tenant
        self.bid, self.restart_operator = self._tenant.order_with_bid, provider.restart_operator

    def time_out(self, order):
        self._provider.wait_for_drop(order)

    def refused(self, **resources):
        self._provider.wait_for_drop(self._provider.spammer.order(**resources))

    def deploy(self, **resources):
        lease = self._tenant.deploy(**resources)
        eventually(lambda: self._provider.status()["cluster"]["inventory"]["active"], interval=0.5)
        return lease


def at_rest(provider):
    """Both answers, once they have stopped changing."""
    latest = {}

    def still():
        answers = {"status": provider.status(), "inventory": provider.inventory()}
        if answers != latest.get("answers"):
            latest.update(answers=answers, since=time.monotonic())
        return time.monotonic() - latest["since"] > _STILL_SECONDS

    eventually(still, interval=0.1)
    return latest["answers"]


def test_the_story_gives_the_recorded_answers(rig, release, start_provider):
    story.set_up(rig)
    provider = start_provider(flags=["--bid-timeout=8s"])
    provider.refuse(provider.spammer)

    answers = {step: at_rest(provider) for step in story.steps(rig, Site(provider))}

    if release.version not in story.versions():
        steps = (f"{json.dumps(step)}: {json.dumps(each)}" for step, each in answers.items())
        (story.FOLDER / f"{release.version}.json").write_text("{\n" + ",\n".join(steps) + "\n}\n")
        # The first line names a file of this run.
        lines = (line for line in provider.container.lines if "kube config file" not in line)
        (story.FOLDER / f"{release.version}.log").write_text("\n".join(lines) + "\n")
    recorded = story.recorded_answers(release.version)
    assert list(answers) == list(recorded)
    for step, each in answers.items():
        assert comparable(**each) == comparable(**recorded[step]), step
