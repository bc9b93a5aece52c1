"""What holds of any paste. The examples are the same on every run; tests/fuzz looks for more."""

import json
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from akash_ext import InputError
from tests.sources.files import pastes
from tests.sources.files.inputs import QUIET_LINE, SECRET
from tests.sources.files.pastes import CASES, WRAPPED, offered
from tests.sources.files.test_pastes import DRESSES, codes

seeded = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
TEXTS = st.sampled_from([case.text for case in CASES.values()])
NAMES = st.from_regex(r"[a-z][a-z0-9]{0,8}", fullmatch=True)


@settings(seeded, max_examples=300)
@given(TEXTS, TEXTS, st.data())
def test_lines_cut_and_spliced_give_a_report_or_a_refusal(check, first, second, data):
    start = data.draw(st.integers(0, len(first)))
    rubbish = data.draw(st.text('{}[]":,-/()`$\n\t 09e\xb2', max_size=4))
    try:
        report = check(first[:start] + rubbish + second[data.draw(st.integers(0, len(second))) :])
    except InputError as refusal:
        assert SECRET not in str(refusal)
    else:
        assert "plugin-failed" not in codes(report)
        json.dumps(report.as_dict())


@seeded
@given(st.lists(TEXTS, max_size=3), st.lists(TEXTS, max_size=3))
def test_an_unknown_block_is_named_at_its_line_among_any_others(check, before, after):
    blocks = [QUIET_LINE, *before, "00:1f.3 Audio device", *after]
    text = "".join(f"```\n{block}\n```\n" for block in blocks)
    line = text[: text.index("00:1f.3")].count("\n") + 1
    report = check(text)
    assert [(u.first_line, u.last_line) for u in report.unread if u.why == "not recognised"] == [
        (line, line)
    ]
    assert SECRET not in repr(report)


@seeded
@given(
    st.dictionaries(NAMES, st.booleans(), min_size=1, max_size=4),
    st.sampled_from([None, 2]),
    st.booleans(),
    st.sampled_from(list(DRESSES)),
)
def test_nodes_without_their_brackets_blame_exactly_the_wrapped(check, nodes, indent, sort, dress):
    every = [offered(name, free=WRAPPED if wrapped else 1) for name, wrapped in nodes.items()]
    text = json.dumps(every, indent=indent, sort_keys=sort)[1:-1]
    blamed = {finding.node for finding in check(DRESSES[dress](text)).findings}
    assert blamed == {name for name, wrapped in nodes.items() if wrapped}


@seeded
@given(st.integers(1, 255), st.integers(1, 9999), st.sets(st.sampled_from(["Reason", "Started"])))
def test_a_description_keeps_its_code_and_count_whatever_grep_drops(check, code, count, dropped):
    text = pastes.KILLED.replace("137", str(code)) + f"    Restart Count:  {count}\n"
    kept = (line for line in text.splitlines() if line.split(":")[0].strip() not in dropped)
    [pod] = check("\n".join(kept)).pods
    assert (pod.last_exit.exit_code, pod.restart_count) == (code, count)


@seeded
@given(st.lists(TEXTS, min_size=1, max_size=2))
def test_nothing_that_a_tenant_puts_in_its_environment_is_read(judged, values):
    value = re.sub(r"(?m)^", " " * 14, "".join(values))
    sound = CASES["pod-sound"].text
    forged = sound.replace("    Mounts:", f"      MORE:   x\n{value}\n    Mounts:")
    assert judged(forged) == judged(sound)
