"""The rig's fixtures, isolation from this machine's own settings, and loud skips."""

import itertools
import os

import pytest

from tests.rig import ControlPlane, Rig
from tests.rig.programs import CACHE, ProgramUnavailableError
from tests.rig.webhook import Webhook
from tests.web.desk import Desk

NO_SKIPS = os.environ.get("AKASH_EXT_NO_SKIPS") == "1"


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def rig(control_plane):
    with Rig(control_plane) as rig:
        yield rig


@pytest.fixture
def new_webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = []
    yield lambda: made.append(Webhook()) or made[-1]
    for webhook in made:
        webhook.server.close()


@pytest.fixture
def webhook(new_webhook):
    return new_webhook()


@pytest.fixture
def desk():
    with Desk() as desk:
        yield desk


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count(1)

    def save(content):
        path = tmp_path / f"saved-{next(numbers)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(autouse=True)
def _away_from_this_machine(monkeypatch, tmp_path_factory):
    """No test may find the developer's own cluster, config or chat."""
    home = tmp_path_factory.mktemp("home")
    (home / "empty.toml").touch()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("KUBECONFIG", str(home / "no-kubeconfig"))
    monkeypatch.setenv("AKASH_EXT_CONFIG", str(home / "empty.toml"))
    # Downloads such as browsers and wheels stay where they are.
    monkeypatch.setenv("XDG_CACHE_HOME", str(CACHE.parent))
    for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "NODE_NAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("AKASH_EXT_NOTIFY_URLS", raising=False)
    monkeypatch.delenv("AKASH_EXT_CHAIN_RPC_URL", raising=False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "control_plane" in getattr(item, "fixturenames", ()):
            item.add_marker("cluster")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(ProgramUnavailableError):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], str(call.excinfo.value))
    if report.failed and (rig := getattr(item, "funcargs", {}).get("rig")):
        for product in rig.products:
            if output := product.output():
                report.sections.append((f"akash-ext ({product.folder.name})", output[-20_000:]))
    return _failing_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failing_if_skipped((yield))


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.section(f"{len(skipped)} SKIPPED, SO NOT TESTED", red=True, bold=True)
        for reason in sorted({report.longrepr[2] for report in skipped}):
            terminalreporter.line(reason, red=True)


def _failing_if_skipped(report):
    if NO_SKIPS and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"AKASH_EXT_NO_SKIPS=1 forbids this skip: {report.longrepr[2]}"
    return report
