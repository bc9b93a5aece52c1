"""The chart keeps a URL that may hold a token out of its ConfigMap."""

import pytest

from tests.deploy.chart import config_text, render


def with_url(url):
    return render({"config": {"chain": {"rpc_url": url}}})


@pytest.mark.parametrize("url", ["off", "http://akash-node-1:26657", "https://rpc.invalid/"])
def test_a_plain_address_is_passed_on(url):
    assert url in config_text(with_url(url))


@pytest.mark.parametrize("rest", ["rpc.invalid/key", "rpc.invalid?key=1", "a:key@rpc.invalid"])
def test_any_other_is_refused(rest):
    with pytest.raises(AssertionError, match="AKASH_EXT_CHAIN_RPC_URL"):
        with_url(f"https://{rest}")
