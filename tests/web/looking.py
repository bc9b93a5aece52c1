"""Chromium, and what an operator would see in it."""

import contextlib
import shutil

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
_GREEN = """() => [...document.querySelectorAll("body *")].filter((element) => {
    const style = getComputedStyle(element);
    return [style.color, style.fill].some((colour) => {
        const [red, green, blue] = colour.match(/[\\d.]+/g)?.map(Number) ?? [];
        return green > red + 30 && green > blue + 30;
    });
}).map((element) => element.outerHTML.slice(0, 80))"""


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
        yield browser
        browser.close()


def green(page):
    """Whatever is drawn in green."""
    return page.evaluate(_GREEN)
