"""One cluster and one release for the whole run. The test files run in numbered order."""

import contextlib
import re

import pytest

from tests.node import logs
from tests.node.cluster import Cluster
from tests.rig.namespaces import is_confined

_CLUSTER = pytest.StashKey()


@pytest.fixture(scope="session")
def cluster(request):
    if not is_confined():
        pytest.exit("These tests need a network of their own. Run scripts/test-node.", 2)
    logs.clear()
    with contextlib.closing(Cluster()) as cluster:
        request.config.stash[_CLUSTER] = cluster
        yield cluster
        del request.config.stash[_CLUSTER]


@pytest.fixture(scope="session")
def installed(cluster):
    """The release with the chart's defaults."""
    cluster.node.prepare()
    cluster.release.install()
    cluster.release.wait_until_working(cluster.node.guest.boot_id())
    return cluster.release


@pytest.fixture(scope="session")
def release(cluster, installed):
    """The release with every action allowed."""
    installed.mend_all()
    installed.wait_until_working(cluster.node.guest.boot_id())
    return installed


@pytest.fixture(scope="module")
def deploy(cluster, release):
    """`Cluster.deploy`, for leases that last until the end of the test file."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            contextlib.closing(cluster.deploy(*arguments, **options))
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (cluster := item.config.stash.get(_CLUSTER, None)):
        folder = logs.keep(cluster, re.sub(r"\W+", "-", item.name).strip("-"))
        report.sections.append(("logs", str(folder)))
    return report


def pytest_terminal_summary(terminalreporter, exitstatus):
    if exitstatus and logs.FOLDER.exists():
        terminalreporter.line(f"The logs of each failed test are in {logs.FOLDER}", red=True)
