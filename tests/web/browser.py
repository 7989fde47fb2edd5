"""Drives a real Chromium or Firefox over WebDriver BiDi, which both speak and which needs no further package."""

import base64
import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import which
from typing import Any

from websockets.sync.client import ClientConnection, connect

PATIENCE_S = 60
PROGRAMS = {"chromium": "chromedriver", "firefox": "firefox-esr" if which("firefox-esr") else "firefox"}
TAB, ENTER, SPACE = "\ue004", "\ue007", " "

_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--hide-scrollbars",
]
_FIREFOX_PREFERENCES = {
    "network.proxy.type": 0,
    # Firefox calls home in many ways. The tests use addresses, so no name needs to resolve.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
}


class Browser:
    """One tab. Clicks and keys are real input events, so they count as a user's gesture."""

    def __init__(self, socket: ClientConnection, pid: int) -> None:
        self.pid = pid
        self.errors: list[str] = []
        """What the page logged as errors, uncaught exceptions included."""
        self._socket, self._ids = socket, itertools.count()
        self.tab = ""

    def command(self, method: str, **parameters: Any) -> Any:
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (answer := json.loads(self._socket.recv(2 * PATIENCE_S))).get("id") != number:
            if answer.get("method") == "log.entryAdded" and answer["params"]["level"] == "error":
                self.errors.append(answer["params"]["text"])
        if answer["type"] == "error":
            raise RuntimeError(f"{method}: {answer['message']}")
        return answer["result"]

    def open(self, url: str) -> None:
        for address in ("about:blank", url):  # A change of fragment alone would not load the page again.
            self.command("browsingContext.navigate", context=self.tab, url=address, wait="complete")

    def preload(self, script: str) -> None:
        """Run a script in each page from now on, before the page's own."""
        self.command("script.addPreloadScript", functionDeclaration=f"() => {{ {script} }}")

    def run(self, expression: str) -> Any:
        """The value of a JavaScript expression, which may await."""
        source = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        answer = self.command("script.evaluate", expression=source, target={"context": self.tab}, awaitPromise=True)
        if answer["type"] == "exception":
            raise RuntimeError(f"{expression[:200]}: {answer['exceptionDetails']['text']}")
        return json.loads(answer["result"]["value"])

    def wait(self, expression: str) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        while not (value := self.run(expression)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{expression}\nErrors: {self.errors}\n{self.text('body')}")
            time.sleep(0.05)
        return value

    def text(self, selector: str) -> str:
        return str(self.run(f"{_find(selector)}.innerText"))

    def wait_for(self, selector: str, text: str = "") -> None:
        """Until such an element is shown, with this text in it."""
        shown = f"e => e.checkVisibility() && e.innerText.includes({json.dumps(text)})"
        self.wait(f"[...document.querySelectorAll({json.dumps(selector)})].some({shown})")

    def click(self, selector: str, enabled: bool = True) -> None:
        self.wait_for(f"{selector}:not(:disabled)" if enabled else selector)
        box = self.run(f"(e => (e.scrollIntoView({{block: 'center'}}), e.getBoundingClientRect()))({_find(selector)})")
        move = {"type": "pointerMove", "x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def keys(self, keys: str, actions: tuple[str, ...] = ("keyDown", "keyUp")) -> None:
        self._act("key", [{"type": action, "value": key} for key in keys for action in actions])

    def choose(self, selector: str, value: str | bool) -> None:
        """Set a field of a form."""
        field = "checked" if isinstance(value, bool) else "value"
        change = f"e.{field} = {json.dumps(value)}, e.dispatchEvent(new Event('change', {{bubbles: true}}))"
        self.run(f"(e => ({change}))({_find(selector)})")

    def resize(self, width: int, height: int, scale: float = 1) -> None:
        viewport = {"width": width, "height": height}
        self.command("browsingContext.setViewport", context=self.tab, viewport=viewport, devicePixelRatio=scale)

    def screenshot(self, path: Path) -> None:
        image = self.command("browsingContext.captureScreenshot", context=self.tab, origin="document")
        path.write_bytes(base64.b64decode(image["data"]))

    def _act(self, kind: str, actions: list[dict[str, Any]]) -> None:
        self.command("input.performActions", context=self.tab, actions=[{"type": kind, "id": kind, "actions": actions}])


def _find(selector: str) -> str:
    return f"document.querySelector({json.dumps(selector)})"


@contextmanager
def _process(command: list[str], env: Mapping[str, str], log: Path, ready: str) -> Iterator[tuple[int, str]]:
    """A program's process id and the port that it announces. Its children end with it."""
    with log.open("w") as file:
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file, process_group=0)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(ready, log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield process.pid, found[1]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _chromium_session(port: str, profile: Path, microphone: bool) -> str:
    flags = [*_CHROMIUM_FLAGS, f"--user-data-dir={profile}"]
    flags.append("--use-fake-ui-for-media-stream" if microphone else "--deny-permission-prompts")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    options = {
        "args": flags,
        "binary": which("chromium") or which("chromium-browser"),
        "excludeSwitches": ["mute-audio"],
    }
    wanted = {"webSocketUrl": True, "acceptInsecureCerts": True, "goog:chromeOptions": options}
    body = json.dumps({"capabilities": {"alwaysMatch": wanted}}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/session", body, PATIENCE_S) as response:
        return str(json.load(response)["value"]["capabilities"]["webSocketUrl"])


@contextmanager
def launch(name: str, env: Mapping[str, str], microphone: bool = True) -> Iterator[Browser]:
    """A browser with a new profile. `env` names its PulseAudio; `microphone` answers the permission prompt."""
    with ExitStack() as stack:
        profile = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        if name == "chromium":
            command, ready = [PROGRAMS[name], "--port=0"], r"successfully on port (\d+)"
        else:
            preferences = _FIREFOX_PREFERENCES | {"permissions.default.microphone": 1 if microphone else 2}
            lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in preferences.items())
            (profile / "user.js").write_text("".join(lines))
            command = [PROGRAMS[name], "--headless", "--no-remote", f"--profile={profile}", "--remote-debugging-port=0"]
            ready = r"BiDi listening on ws://[^:]+:(\d+)"
        pid, port = stack.enter_context(_process(command, env, profile / "log", ready))
        url = _chromium_session(port, profile, microphone) if name == "chromium" else f"ws://127.0.0.1:{port}/session"
        socket = connect(url, max_size=None, max_queue=None, proxy=None, ping_interval=None, close_timeout=0.2)
        browser = Browser(stack.enter_context(socket), pid)
        if name == "firefox":
            browser.command("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        browser.command("session.subscribe", events=["log.entryAdded"])
        browser.tab = browser.command("browsingContext.create", type="tab")["context"]
        browser.resize(1100, 760)
        yield browser
