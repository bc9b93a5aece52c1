import pytest

from tests.web.looking import CHROMIUM, chromium

PATIENCE_MS = 60_000


# Playwright keeps an event loop running, which must be gone before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect

    if not CHROMIUM:
        pytest.skip("chromium is not on PATH, so the page was not tested in a browser")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. Any error, dialog, breach of the CSP or outside request fails the test."""
    trouble, pages = [], []

    def visit(url, width=1280, **options):
        ours = "/".join(url.split("/")[:3]) + "/"
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda said: "Failed to load" in said.text or trouble.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(ours) or trouble.append(sent.url))
        page.goto(url, timeout=PATIENCE_MS)
        return page

    yield visit
    for page in pages:
        page.close()
    assert trouble == []
