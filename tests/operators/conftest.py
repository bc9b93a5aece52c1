import json
import shutil

import pytest

from tests.operators.desk import Desk
from tests.rig.web import Server

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


class Webhook:
    """Takes apprise's `json://` messages, or refuses them while `status` is an error."""

    def __init__(self):
        self.messages, self.refused, self.status = [], 0, 200
        self.server = Server(self._handle)
        self.url = f"json://127.0.0.1:{self.server.port}/secret-token"

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def _handle(self, exchange):
        if (status := self.status) == 200:
            self.messages.append(json.loads(exchange.body))
        else:
            self.refused += 1
        exchange.reply({"url": self.url}, status)


@pytest.fixture(autouse=True)
def _no_real_alerts(monkeypatch):
    monkeypatch.delenv("AKASH_EXT_NOTIFY_URLS", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def new_webhook():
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


# Playwright keeps an event loop running, which must be gone before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH, so the page was not tested in a browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE)
        yield browser
        browser.close()
