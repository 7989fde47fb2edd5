"""What a caller does on the page."""

from tests.web.browser import Browser

WATCH = """
    const Original = Worker;
    window.latest = {};
    window.Worker = class extends Original {
        constructor(...terms) {
            super(...terms);
            this.addEventListener("message", ({ data }) => (latest[data.type] = data));
        }
    };
"""
"""Keeps the worker's latest message of each type, which is what the page draws from."""


def address(server: str) -> str:
    return f"{server.replace('ws', 'http', 1)}/"


def visit(browser: Browser, url: str, **settings: str | bool) -> None:
    browser.open(url)
    browser.wait_for("#join:enabled")
    for name, value in settings.items():
        browser.choose(f"#{name}", value)


def join(browser: Browser, url: str, **settings: str | bool) -> str:
    """Start a call, or join the one that `url` names. Returns its link."""
    visit(browser, url, **settings)
    browser.click("#join")
    browser.wait_for("#link-state", "Connected")
    return str(browser.run("location.href"))
