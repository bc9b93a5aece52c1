"""The price script's wrapper, against a stand-in for `POST /bid`."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rig import free_port
from tests.rig.web import Server

WRAPPER = Path(__file__).parents[3] / "examples/screened-price-script.sh"
ORDER = '{"resources": [], "odd": "$(false) `x` \\n %s é"}  \n\n'
# Prints its stdin, so that the tests see that it ran and what it got.
OWN_SCRIPT = "#!/bin/bash\nIFS= read -r -d '' input\nprintf '%s' \"$input\"\nexit 7\n"


@pytest.fixture
def run(tmp_path):
    """Runs it with nothing but curl on the PATH."""
    (tmp_path / "curl").symlink_to(shutil.which("curl"))
    own, joined = tmp_path / "own.sh", tmp_path / "joined.sh"
    for script, text in ((own, OWN_SCRIPT), (joined, WRAPPER.read_text() + OWN_SCRIPT)):
        script.write_text(text)
        script.chmod(0o755)

    def run(url, how="named", **env):
        env = {"PATH": tmp_path, "AKASH_EXT_URL": url, "AKASH_OWNER": "akash1alice", **env}
        env |= {"AKASH_EXT_PRICE_SCRIPT": own} if how == "named" else {}
        script = joined if how == "appended" else WRAPPER
        done = subprocess.run(
            [script], input=ORDER, env=env, capture_output=True, encoding="utf-8", timeout=30
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def server():
    server = Server(None)
    yield server
    server.close()


@pytest.mark.parametrize("how", ["named", "appended"])
def test_a_refusal_ends_it_with_the_reason(run, server, how):
    asked = []

    def refuse(exchange):
        asked.append((exchange.route, exchange.headers["X-Akash-Owner"], exchange.body.decode()))
        exchange.reply(b"akash-ext: not today\n", 403)

    server.handle = refuse
    unused_proxy = f"http://127.0.0.1:{free_port()}"
    assert run(server.url + "/", how, http_proxy=unused_proxy) == (1, "", "akash-ext: not today\n")
    assert asked == [("/bid", "akash1alice", ORDER)]


@pytest.mark.parametrize("how", ["named", "appended"])
@pytest.mark.parametrize(
    ("status", "body"),
    [(200, b"akash-ext: bid\n"), (400, b"akash-ext: 403\n"), (500, b""), (403, b"Forbidden\n")],
)
def test_any_other_answer_runs_the_price_script_on_the_same_stdin(run, server, how, status, body):
    server.handle = lambda exchange: exchange.reply(body, status)
    assert run(server.url, how) == (7, ORDER, "")


@pytest.mark.parametrize("trouble", ["down", "silent", "hangs up", "no curl"])
def test_without_an_answer_it_bids_as_before(run, server, tmp_path, trouble):
    server.handle = lambda each: server.closed.wait() if trouble == "silent" else each.hang_up()
    if trouble == "no curl":
        (tmp_path / "curl").unlink()
    url = f"http://127.0.0.1:{free_port()}" if trouble == "down" else server.url
    assert run(url) == (7, ORDER, "")


def test_it_says_so_when_it_has_no_price_script(run, server):
    server.handle = lambda exchange: exchange.reply(b"akash-ext: bid\n")
    status, price, error = run(server.url, "alone")
    assert (status, price) == (2, "")
    assert "AKASH_EXT_PRICE_SCRIPT" in error


@pytest.mark.parametrize(
    ("installed", "error"),
    [(OWN_SCRIPT, ""), ("", "has no price script"), (WRAPPER.read_text(), "has the wrapper in it")],
    ids=["bare", "none", "wrapped"],
)
def test_without_a_file_the_installer_wraps_the_script_that_the_provider_has(
    tmp_path, installed, error
):
    (stand_in := tmp_path / "helm").write_text(
        '#!/bin/sh\ncase $1 in list) echo "  chart: provider-19.1.0";; '
        'get) printf %s "$VALUES";; *) echo "$@";; esac\n'
    )
    stand_in.chmod(0o755)
    values = {"bidpricescript": base64.encodebytes(installed.encode()).decode(), "from": "x"}
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "VALUES": json.dumps(values, separators=",:")}
    command = [WRAPPER.parents[1] / "scripts/install-bid-screen", "--dry-run"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)

    if error:
        assert (done.returncode, done.stdout, error in done.stderr) == (2, "", True)
    else:
        script = base64.b64encode((WRAPPER.read_text() + OWN_SCRIPT).encode()).decode()
        assert done.stdout.endswith(f" bidpricescript={script} --dry-run\n")


@pytest.mark.parametrize("releases", ["- app_version: 0.6.4\n  chart: provider-11.1.0", "[]"])
def test_it_is_installed_without_upgrading_the_provider(tmp_path, releases):
    command = [WRAPPER.parents[1] / "scripts/install-bid-screen", "price_script.sh"]
    (tmp_path / "price_script.sh").write_text(OWN_SCRIPT)
    stand_in = tmp_path / "helm"
    stand_in.write_text('#!/bin/sh\n[ "$1" = list ] && echo "$RELEASES" || echo "$@"\n')
    stand_in.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "RELEASES": releases}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True)

    if releases == "[]":
        assert (done.returncode != 0, done.stdout) == (True, b"")
    else:
        script = base64.b64encode((WRAPPER.read_text() + OWN_SCRIPT).encode())
        assert done.stdout.endswith(b" --version 11.1.0 --set-string bidpricescript=%s\n" % script)
