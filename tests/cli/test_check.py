"""`akash-ext check` as people and scripts see it."""

import json
import re

import pytest
from click.testing import CliRunner

from akash_ext.cli import main
from tests.cli.command import akash_ext
from tests.sources.files.inputs import (
    EVERY_KIND,
    INVENTORY,
    KERNEL_LOG,
    NOW,
    ORDER,
    PODS,
    PROVIDER_LOG,
    QUIET_LINE,
    SECRET,
    STATUS,
    listed,
    node,
    pod,
)


@pytest.fixture
def shown(save, monkeypatch):
    """What `check` prints for files with these contents."""
    monkeypatch.setattr("akash_ext.cli.check.set_up_logging", lambda level: None)

    def shown(*contents):
        paths = [str(save(content)) for content in contents]
        return (
            CliRunner().invoke(main, ["check", "--now", NOW, *paths], catch_exceptions=False).stdout
        )

    return shown


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_the_capacity_table_decodes_a_wrapped_count(shown):
    text = shown(STATUS)
    assert ["node2", "128/95/33", "7/-1/8", "500/370/130", "3000/2800/200"] in rows(text)
    assert re.search(
        r"CRITICAL .* \(count-impossible on node2\)\n  Cause: .*\n(.*\n)*  Next: ", text
    )


def test_a_count_that_rounding_spoilt_is_not_made_up(shown):
    assert "7/?/?" in shown(STATUS.replace("18446744073709551615", "18446744073709552000"))


def test_without_status_the_table_comes_from_the_next_best_source(shown):
    cluster = listed(node("node1", cpu="8", memory="16Gi"), pod("a", requests={"cpu": "8250m"}))
    assert ["node1", "8/-0.25/8.2", "0/0/0", "16/16/0", "0/0/0"] in rows(shown(cluster, INVENTORY))
    assert ["node1", "32/30.5/1.5", "2/1/1", "0/0/0", "0/0/0"] in rows(shown(INVENTORY))


def test_a_status_without_nodes_says_what_that_means(shown):
    assert "offers no nodes, so it bids on nothing" in shown('{"cluster": {"inventory": {}}}')


@pytest.mark.parametrize(
    ("head", "steps", "outcome"),
    [
        ("5:26PM INF", ["Reservation fulfilled", "order closed"], "closed"),
        ("D[2025-01-15|11:00:00.000]", ["declined to bid"], "declined"),
    ],
    ids=["a log without dates", "never reserved"],
)
def test_an_order_without_a_holding_time_is_listed(shown, head, steps, outcome):
    log = "".join(f"{head} {step} module=bidengine-order order=akash1a/7/1/1\n" for step in steps)
    assert ["akash1a/7/1/1", outcome, "-"] in rows(shown(log))


def test_pods_in_trouble_and_orders_are_listed(shown):
    text = shown(PODS, listed(pod("fine-0")), PROVIDER_LOG)
    assert "Tenant pods in trouble: 1 of 2" in text
    assert ["llm-0", "up", "118s", "1", "137", "Error"] in rows(text)
    assert [ORDER, "closed", "12.5"] in rows(text)
    assert "fine-0" not in text


def test_a_flood_of_pods_stays_short(shown):
    pods = [pod(f"web-{n}", f"lease{n % 40}", phase="Pending") for n in range(400)]
    text = shown(listed(*pods))
    assert "and 5 more pods" in text
    assert "and 10 more leases" in text


def test_everything_fits_80_columns_and_keeps_the_secret(shown):
    text = shown(*EVERY_KIND.values())
    assert max(map(len, text.splitlines())) <= 80
    assert SECRET not in text


def test_hostile_names_stay_text(shown):
    name = json.dumps("[red]\x1b]0;x\x07\u202e\nCRITICAL")[1:-1]
    text = shown(STATUS.replace("node2", name), PODS.replace("llm-0", name))
    assert all(line.isprintable() for line in text.split("\n"))
    assert text.count("\nCRITICAL") == shown(STATUS, PODS).count("\nCRITICAL")
    assert "[red]" in text


def test_json_from_stdin():
    result = akash_ext("check", "--json", "-", stdin=STATUS)
    report = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (1, "")
    assert list(report) == [
        "format",
        "sources",
        "findings",
        "pods",
        "orders",
        "bidding",
        "read",
        "unread",
    ]
    assert report["findings"][0]["details"]["available"] == -1


def test_a_healthy_file_exits_0():
    result = akash_ext("check", "-", stdin=QUIET_LINE)
    assert result.returncode == 0
    assert result.stdout.startswith("No findings. Read: a kernel log. That says nothing of")


def test_no_findings_names_the_blocks_that_it_does_not_cover():
    paste = f"It hangs.\n```\n{QUIET_LINE}```\n$ lspci\n3b:00.0 3D controller\n3c:00.0 Bridge\n"
    assert akash_ext("check", "-", stdin=paste).stdout == (
        "Not read: standard input, line 1: prose\n"
        "Not read: standard input, lines 6-7: not recognised\n\n"
        "No findings. Read: a kernel log. 1 block could not be read.\n"
    )
    unread = json.loads(akash_ext("check", "--json", "-", stdin=paste).stdout)["unread"]
    assert unread[1] == {
        "file": "standard input",
        "first_line": 6,
        "last_line": 7,
        "why": "not recognised",
    }


def test_an_unrecognised_file_exits_2_in_one_line(save):
    path = save("hello")
    result = akash_ext("check", save(STATUS), path)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(f"akash-ext: {path}: not recognised.*\n", result.stderr)


@pytest.mark.parametrize("time", ["yesterday", "2025-01-15T12:00:00", "0001-01-01T00:00+05:00"])
def test_a_wrong_time_exits_2(time):
    result = CliRunner().invoke(main, ["check", "--now", time, "-"])
    assert result.exit_code == 2
    assert "Invalid value for '--now'" in result.stderr


def test_without_a_cluster_it_says_one_line_and_exits_3():
    result = akash_ext("check")
    assert (result.returncode, result.stderr) == (3, "")
    assert re.fullmatch(r"Cannot read the cluster: .*no-kubeconfig\n", result.stdout)


def test_a_terminal_that_knows_only_ascii(save):
    path = save(STATUS.replace("node2", "\u8282\u70b9"))
    result = akash_ext("check", path, env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (1, "")
    assert "count-impossible on ??" in result.stdout


@pytest.mark.parametrize("arguments", [["--help"], ["check", "-"]])
def test_the_kubernetes_client_is_not_imported(arguments):
    result = akash_ext(*arguments, stdin=KERNEL_LOG + PODS, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1].partition(".")[0] for line in result.stderr.splitlines()}
    assert result.stdout
    assert "click" in imported
    assert not imported & {"kubernetes", "requests", "starlette", "yaml"}


def test_json_of_many_pods_is_one_indented_document(save):
    pod = json.loads(PODS).get("items", [json.loads(PODS)])[0]
    names = [f"web-{number:03}" for number in range(450)]
    pods = [pod | {"metadata": pod["metadata"] | {"name": name, "uid": name}} for name in names]

    printed = akash_ext("check", "--json", save(json.dumps(pods))).stdout

    assert [row["name"] for row in json.loads(printed)["pods"]] == names
    assert printed == json.dumps(json.loads(printed), indent=2) + "\n"
