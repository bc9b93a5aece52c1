import pytest

from tests.rig import Product


@pytest.mark.parametrize("arguments", [(), ("abc",), ("1/1/1",), (str(2**64),)])
def test_what_is_no_dseq_is_bad_usage(tmp_path, arguments):
    done = Product(tmp_path).command("lease", *arguments)

    assert (done.returncode, done.stdout, "DSEQ" in done.stderr) == (2, "", True)


def test_without_a_cluster_it_says_so_and_not_that_there_is_no_lease(tmp_path):
    done = Product(tmp_path).command("lease", "1000")

    assert (done.returncode, done.stdout) == (3, "")
    [line] = done.stderr.splitlines()
    assert "kubeconfig" in line.lower()
