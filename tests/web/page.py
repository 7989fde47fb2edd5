"""What a caller does on the page."""

import json
import time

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
    window.microphones = [];
    const devices = navigator.mediaDevices, open = devices?.getUserMedia.bind(devices);
    if (devices) devices.getUserMedia = async (wanted) => {
        const stream = await open(wanted);
        microphones.push(...stream.getTracks());
        return stream;
    };
    for (const name of ["outputLatency", "getOutputTimestamp"]) {
        Object.defineProperty(AudioContext.prototype, name, { get: () => console.error(`${name} can hang Firefox`) });
    }
"""
"""Keeps the worker's latest message of each type, which is what the page draws from, and every microphone opened.
It also makes a certain error of what would be a rare deadlock."""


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


def wait_for_microphone_off(browser: Browser) -> None:
    browser.wait("microphones.length && microphones.every((track) => track.readyState === 'ended')")


def follow(browser: Browser, link: str) -> None:
    """Open a link in the page that is loaded, as pasting it into the address bar does."""
    browser.run(f"void (location.href = {json.dumps(link)})")


def press(browser: Browser, selector: str) -> None:
    """A click that is not the second of a double one."""
    time.sleep(0.55)
    browser.click(selector)


def enter(browser: Browser, button: str = "#join") -> None:
    press(browser, button)
    browser.wait_for("#link-state", "Connected")


def copied_link(browser: Browser) -> str:
    browser.run("void (window.copied = null, navigator.clipboard.writeText = async (text) => (window.copied = text))")
    press(browser, "#copy")
    return str(browser.wait("window.copied"))
