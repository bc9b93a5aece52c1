from wallet_balance import WalletBalance

from akash_ext import Metric
from akash_ext.testing import Replay

PATH = "/cosmos/bank/v1beta1/balances/akash1provider/by_denom?denom=uakt"


def test_a_low_balance_is_a_warning_until_more_is_seen(server):
    replay = Replay({"wallet": WalletBalance(rest_url=server.url, address="akash1provider")})
    server.pages[PATH] = '{"balance": {"denom": "uakt", "amount": "2500000"}}'
    replay.poll()
    assert replay.metrics() == [Metric("akt", 2.5)]
    assert "holds 2.5 AKT" in replay.findings("wallet-low")[0].message

    server.pages.clear()
    replay.poll()
    assert (replay.metrics(), len(replay.findings("wallet-low"))) == ([], 1)

    replay.put_reading("wallet/akt", 50)
    assert replay.findings() == []
