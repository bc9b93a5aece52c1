"""A file as people save it gives the same report as the clean one, or an error with the cause."""

import bz2
import gzip
import json
import textwrap

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from akash_ext import InputError
from akash_ext.offline.limits import BLOCK_BYTES
from akash_ext.offline.yaml import split_yaml
from tests.sources.files.inputs import (
    EVERY_KIND,
    INVENTORY,
    KERNEL_LOG,
    NVIDIA_SMI,
    PODS,
    PODS_YAML,
    PROVIDER_LOG,
    QUIET_LINE,
    SECRET,
    STATUS,
    XID_79,
    listed,
    node,
    pod,
)


def crlf(text):
    return text.replace("\n", "\r\n")


def coloured(text):
    return "".join(f"\x1b[1;32m{line[:9]}\x1b[0m{line[9:]}\n" for line in text.splitlines())


FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: crlf(text).encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": crlf,
    "crlf-through-a-terminal": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "colours": coloured,
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-in-two-members": lambda text: b"".join(
        gzip.compress(part.encode()) for part in (text[:50], text[50:])
    ),
    "gzip-of-powershell": lambda text: gzip.compress(crlf(text).encode("utf-16")),
    "prompt": lambda text: f"root@node1:~# some command -o it\n{text}root@node1:~# ",
    "bracket-prompt": lambda text: f"[me@node1 ~]$ some command\n{text}\n[me@node1 ~]$ \n",
    "powershell-prompt": lambda text: f"PS C:\\Users\\me> some command\n\n{text}",
    "window-title": lambda text: f"\x1b]0;me@node1: ~\x07\x1b[?2004h$ command\n\x1b[?2004l\r{text}",
    "warning-above": lambda text: f"Warning: v1 is deprecated: use v2\n{text}",
    "code-fence": lambda text: f"```\n{text}\n```\n",
    "no-last-newline": str.rstrip,
    "blank-lines": lambda text: f"\n\n{text}\n\n",
    "no-break-spaces": lambda text: text.replace("  ", "\xa0 "),
    "invalid-utf-8": lambda text: b"$ caf\xe9\n" + text.encode().replace(b"CANARY", b"\xff\xfe"),
    "nuls-after-a-rotation": lambda text: "\0" * 4001 + text,
    "nuls-after-a-crash": lambda text: text + "\0" * 4000,
}


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize("form", FORMS)
def test_an_untidy_file_gives_the_same_report(judged, kind, form):
    assert judged(FORMS[form](EVERY_KIND[kind])) == judged(EVERY_KIND[kind])


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return [reversed_keys(each) for each in value] if isinstance(value, list) else value


POD = json.loads(PODS).get("items", [json.loads(PODS)])[0]
METER = "  % Total    % Received\n\r  0     0 --:--:-- --:--:-- --:--:--     0"
NODES = listed(node("node1", cpu="8"))
NODES_YAML = yaml.safe_dump(json.loads(NODES))
SAME = {
    "yaml": (PODS_YAML, [PODS]),
    "indented-yaml": (textwrap.indent(PODS_YAML, "    "), [PODS]),
    "yaml-in-another-order": (yaml.safe_dump(reversed_keys(POD), sort_keys=False), [PODS]),
    "json-in-another-order": (json.dumps(reversed_keys(POD), indent=1), [PODS]),
    "one-line": (json.dumps(POD), [PODS]),
    "jq-items": (json.dumps([POD], indent=2), [PODS]),
    "status-as-yaml": (yaml.safe_dump(json.loads(STATUS)), [STATUS]),
    "jq-cluster": (json.dumps(json.loads(STATUS)["cluster"]), [STATUS]),
    "jq-inventory": (json.dumps(json.loads(STATUS)["cluster"]["inventory"]), [STATUS]),
    "curl-headers": (
        crlf("HTTP/1.1 200 OK\ncontent-type: application/json\n\n") + STATUS,
        [STATUS],
    ),
    "curl-meter": (METER + INVENTORY + "100  190 --:--:--  9k\n", [INVENTORY]),
    "prompt-behind-curl": (INVENTORY + "me@node1:~$ ", [INVENTORY]),
    "json-in-a-row": (PODS + STATUS.strip() + INVENTORY + NODES, [PODS, STATUS, INVENTORY, NODES]),
    "yaml-with-dashes": (f"---\n{PODS_YAML}---\n{NODES_YAML}---\n", [PODS, NODES]),
    "yaml-in-a-row": (NODES_YAML + PODS_YAML + NODES_YAML, [PODS, NODES]),
    "yaml-between-prompts": (f"$ get\n{PODS_YAML}me@a:~$ get\n{NODES_YAML}", [PODS, NODES]),
    "whole-session": (
        f"$ dmesg\n{KERNEL_LOG}$ nvidia-smi\n{NVIDIA_SMI}$ curl\n{STATUS}$ logs\n{PROVIDER_LOG}",
        [KERNEL_LOG, NVIDIA_SMI, STATUS, PROVIDER_LOG],
    ),
    "log-before-json-and-yaml": (f"{KERNEL_LOG}{STATUS}{NODES_YAML}", [KERNEL_LOG, STATUS, NODES]),
    "log-after-yaml": (f"{NODES_YAML}$ dmesg\n{KERNEL_LOG}", [KERNEL_LOG, NODES]),
    "json-after-yaml": (f"{NODES_YAML}$ curl\n{STATUS}", [STATUS, NODES]),
    "start-up-script": (f'address: akash1q\n{{"height": 7\n{PROVIDER_LOG}', [PROVIDER_LOG]),
    "cut-off-log-lines": (f"ing xhci_hcd\n{KERNEL_LOG}[ 9121.0] NVRM: Xid (PCI:00", [KERNEL_LOG]),
}


@pytest.mark.parametrize("form", SAME)
def test_another_spelling_gives_the_same_report(judged, form):
    untidy, clean = SAME[form]
    assert judged(untidy) == judged(*clean)


@pytest.mark.parametrize("form", ["crlf", "powershell", "colours", "gzip"])
@pytest.mark.parametrize("into_the_line", [1, 20, len(XID_79) - 1])
def test_a_line_may_straddle_two_blocks(check, form, into_the_line):
    lines, rest = divmod(BLOCK_BYTES - into_the_line, len(QUIET_LINE))
    log = QUIET_LINE * lines + "x" * (rest - 1) + "\n" + XID_79 * 2
    [event] = check(FORMS[form](log)).cluster.nodes[""].agent.events
    assert (event.code, event.count) == (79, 2)


def test_a_long_provider_log_may_be_coloured(judged):
    log = "".join(f"\x1b[32m{line}\x1b[0m\n" for line in PROVIDER_LOG.splitlines())
    other = "\x1b[90m9:00AM\x1b[0m \x1b[32mINF\x1b[0m syncing\n" * (BLOCK_BYTES // 30)
    first, rest = log.split("\n", 1)
    assert judged(f"{first}\n{other}{rest}") == judged(PROVIDER_LOG)


def test_a_very_long_line_hides_nothing_after_it(judged):
    log = QUIET_LINE * 3 + "x" * 5 * BLOCK_BYTES + "\n" + XID_79
    assert judged(log) == judged(KERNEL_LOG)


def test_json_on_one_line_may_be_longer_than_a_block(check):
    pods = [pod(f"caf\u00e9-{number}") for number in range(9000)]
    text = json.dumps({"kind": "List", "items": pods}, ensure_ascii=False)
    assert len(text) > 2 * BLOCK_BYTES
    assert {p.name for p in check(text).pods} == {p["metadata"]["name"] for p in pods}


def test_a_tenants_text_is_not_taken_for_a_log(check):
    forged = json.loads(json.dumps(POD).replace(SECRET, json.dumps(XID_79 + PROVIDER_LOG)[1:-1]))
    as_block = PODS_YAML.replace(SECRET, "|\n" + textwrap.indent(XID_79 + PROVIDER_LOG, " " * 12))
    for text in (json.dumps(reversed_keys(forged), indent=1), yaml.safe_dump(forged), as_block):
        cluster = check(text).cluster
        assert (cluster.orders, "" in cluster.nodes) == ((), False)


REFUSED = {
    "empty": ("", "holds no output"),
    "empty-grep": ("root@node1:~# dmesg | grep NVRM\nroot@node1:~# \n", "has logged nothing"),
    "prose": ("Dear operator,\nplease look.\n", "not recognised"),
    "table": ("NAME    READY   STATUS\nweb-0   1/1     Running\n", "add `-o json`"),
    "describe": ("Name:         web-0\nNamespace:    a\n", "kubectl describe"),
    "html": ("<!DOCTYPE html><title>502</title>", "web page"),
    "failed-command": ("dmesg: read kernel buffer failed: Operation not permitted", "failed"),
    "kubelet": ("I0115 11:00:00.1   812 manager.go:229] nvidia.com/gpu is gone\n", "the kubelet"),
    "zip": (b"PK\x03\x04rest", "zip archive"),
    "bzip2": (bz2.compress(KERNEL_LOG.encode()), "compressed"),
    "screenshot": (b"\x89PNG\r\n\x1a\n\0\0", "picture"),
    "binary": (bytes(range(1, 200)), "binary"),
    "gzip-cut": (gzip.compress(PODS.encode())[:-30], "gzip data is cut off"),
    "gzip-damaged": (gzip.compress(PODS.encode())[:10] + b"\xff" * 50, "gzip data is damaged"),
    "json-cut": (PODS[: PODS.index(SECRET) + len(SECRET)], "cut off"),
    "json-without-its-start": (listed(POD)[-200:], "beginning is missing"),
    "json-wrapped": (PODS.replace(SECRET, SECRET + "\n"), r"line \d+: the line is cut off or wrap"),
    "json-curly": (PODS.replace(f'"{SECRET}"', f"\u201c{SECRET}\u201d"), "curly quote"),
    "yaml-cut": (yaml.safe_dump(json.loads(listed(POD)))[:-40], "cut off"),
    "yaml-broken": (PODS_YAML.replace(SECRET, f"{SECRET}: ["), r"line \d+ its YAML is not valid"),
    "yaml-wrapped": (PODS_YAML.replace(SECRET, f"a\n{SECRET}"), "its YAML is not valid"),
    "yaml-alias": (PODS_YAML.replace(SECRET, f"*{SECRET}"), "alias of nothing"),
    "wrong-type": (listed(node("a"), pod("b", phase=7)), r"item 2: .*status\.phase"),
    "other-json": ('{"hello": "world"}', "neither"),
    "other-kinds": (listed({"kind": "Deployment"}), "only objects of kind Deployment"),
    "api-error": ('{"kind": "Status", "reason": "Forbidden"}', "Kubernetes: Forbidden"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_name_and_cause(check, form):
    content, cause = REFUSED[form]
    with pytest.raises(InputError, match=f"saved-2: .*{cause}") as refusal:
        check(STATUS, content)
    assert SECRET not in str(refusal.value)


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(EVERY_KIND.values())), st.data())
def test_damage_gives_a_report_or_a_refusal_and_never_the_secret(check, text, data):
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 300))
    rubbish = data.draw(st.text("{}[]\"':,-&*!|>\\\n\t 09e\x1b\xe9", max_size=4))
    try:
        said = str(check(text[:start] + rubbish + text[end:]).as_dict())
    except InputError as error:
        said = str(error)
    assert SECRET not in said


TEXT = st.text(st.characters(codec="utf-8"), max_size=12).filter(lambda text: text != "<<")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=12,
)


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(VALUES)
def test_yaml_becomes_the_json_that_it_stands_for(value):
    document = {"items": [value, value]}  # the second is written as an alias
    [rewritten] = split_yaml(yaml.safe_dump(document).encode())
    assert json.loads(bytes(rewritten)) == document
