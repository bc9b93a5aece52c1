"""Under a memory cap, a huge log streams and a bomb is refused."""

import gzip
import resource

import pytest

from akash_ext.sources.files.limits import DOCUMENTS, MIB
from tests.cli.command import akash_ext
from tests.sources.files.inputs import QUIET_LINE, XID_79

CAP = 256 * MIB


def check_under_a_cap(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    return akash_ext("check", path, preexec_fn=cap)


def gzipped(start, piece, times):
    return gzip.compress(start.encode()) + gzip.compress(piece.encode()) * times


def alias_bomb():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    return "\n".join(["kind: Pod", "a0: &a0 lol", *levels])


BOMBS = {
    "gzip": (lambda: gzipped('{"items": [', " " * 8 * MIB, 1000), "over 500 times its size"),
    "gzipped-log": (lambda: gzipped(XID_79, "\n" * 8 * MIB, 1000), "over 500 times its size"),
    "yaml-size": (lambda: gzipped("kind: Pod\n", f"# {QUIET_LINE}" * 10**4, 200), "than 128 MiB"),
    "memory": (lambda: gzipped('{"items": [', f'"{QUIET_LINE}",' * 10**4, 600), "enough memory"),
    "yaml-aliases": (alias_bomb, "aliases for over 16 MiB"),
    "yaml-depth": (lambda: "kind: Pod\nspec: " + "[" * 200, "nested more than 100 deep"),
    "json-depth": (lambda: '{"items": ' + "[" * MIB, "nested too deeply"),
    "list-depth": (lambda: '{"kind": "List", "items": [[[[[]]]]]}', "nested too deeply"),
    "objects": (
        lambda: '{"kind": "List", "items": [0' + ",0" * DOCUMENTS + "]}",
        "200,000 objects",
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused_in_one_line(save, bomb):
    make, cause = BOMBS[bomb]
    result = check_under_a_cap(save(make()))
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in line


def test_json_has_a_size_limit(check, monkeypatch):
    monkeypatch.setattr("akash_ext.sources.files.reading.JSON_BYTES", 2 * MIB)
    with pytest.raises(ValueError, match="larger than 2 MiB, the limit for JSON"):
        check('{"items": [' + " " * 2 * MIB + "]}")


def test_a_log_larger_than_memory_streams(save):
    piece = QUIET_LINE * (MIB // len(QUIET_LINE))
    result = check_under_a_cap(save(gzipped("", piece, 300) + gzip.compress(XID_79.encode())))
    assert (result.returncode, result.stderr) == (1, "")
    assert "gpu-fault" in result.stdout
