"""A real chain with one validator, whose keys and genesis are made for this run."""

import contextlib
import json
import os
import re
import signal
import subprocess

from tests.rig import eventually, spawn
from tests.rig.processes import kill

CHAIN_ID, RPC_PORT = "local", 26657
_FUNDS, _STAKE = 10**15, 10**12


class Chain:
    def __init__(self, release, folder, accounts):
        self._release, self.home = release, folder / "chain"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "AKASH_HOME": str(self.home),
            "AKASH_CHAIN_ID": CHAIN_ID,
            "AKASH_KEYRING_BACKEND": "test",
            "AKASH_NODE": f"http://127.0.0.1:{RPC_PORT}",
            "AKASH_GAS": "1000000",
            "AKASH_GAS_PRICES": "0.025uakt",
            "AKASH_YES": "true",
        }
        self.addresses, self.mnemonics = {}, {}
        for name in ("validator", *accounts):
            key = json.loads(self.run("akash", "keys", "add", name, "--output", "json"))
            self.addresses[name], self.mnemonics[name] = key["address"], key["mnemonic"]
        self._write_genesis()
        self.log = folder / "chain.log"
        self._start()
        try:
            eventually(lambda: self.query("bank", "total") and self._height() > 1, interval=0.5)
        except AssertionError as error:
            self.close()
            raise RuntimeError(f"no chain:\n{self.log.read_text()[-3000:]}") from error

    def close(self):
        kill(self._process)

    @contextlib.contextmanager
    def frozen(self):
        """The node hangs, with its connections open."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def stall(self):
        """The node answers, but gets no more blocks: it has lost the only validator's key."""
        self._process.terminate()
        self._process.wait(30)
        (self.home / "config/priv_validator_key.json").unlink()
        self._start()

    def run(self, program, *arguments):
        """The output of one of upstream's commands."""
        done = subprocess.run(
            [self._release.folder / program, *map(str, arguments)],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{program} {arguments}: {done.stdout}{done.stderr[-2000:]}"
        return done.stdout or done.stderr

    def query(self, *arguments):
        return json.loads(self.run("provider-services", "query", *arguments, "--output", "json"))

    def transact(self, account, *arguments):
        """Returns once the transaction is in a block."""
        options = ["--from", account, "--broadcast-mode", "block", "--output", "json"]
        result = json.loads(self.run("provider-services", "tx", *arguments, *options))
        assert not result.get("code"), result.get("raw_log")

    def empty(self, account, *, into):
        """Send away all that is left after the fee of doing so."""
        [coin] = self.query("bank", "balances", self.addresses[account])["balances"]
        amount = int(coin["amount"]) - 25_000
        self.transact(account, "bank", "send", account, self.addresses[into], f"{amount}uakt")

    def _start(self):
        command = [self._release.folder / "akash", "start", "--minimum-gas-prices", "0.025uakt"]
        with self.log.open("ab") as log:
            self._process = spawn(command, env=self.environment, stdout=log, stderr=log)

    def _height(self):
        return int(re.search(r'"latest_block_height":\s*"(\d+)"', self.run("akash", "status"))[1])

    def _write_genesis(self):
        if self._release.since("0.10.0"):
            init, add, gentx, collect = (
                ("genesis", step) for step in ("init", "add-account", "gentx", "collect")
            )
        else:
            init, add, gentx, collect = (
                (step,) for step in ("init", "add-genesis-account", "gentx", "collect-gentxs")
            )
        self.run("akash", *init, "validator")
        self._edit("genesis.json", '"stake"', '"uakt"')
        self._edit("config.toml", r"(?m)^timeout_commit = .*", 'timeout_commit = "500ms"')
        for address in self.addresses.values():
            self.run("akash", *add, address, f"{_FUNDS}uakt")
        options = ("--min-self-delegation", "1", "--ip", "127.0.0.1")
        self.run("akash", *gentx, "validator", f"{_STAKE}uakt", *options)
        self.run("akash", *collect)

    def _edit(self, name, pattern, replacement):
        file = self.home / "config" / name
        file.write_text(re.sub(pattern, replacement, file.read_text()))
