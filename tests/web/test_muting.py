"""Whatever has the focus, the page says what the others hear. Keys and clicks are real, and a socket listens."""

import secrets
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest
import soundfile
from websockets.sync.client import connect

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.protocol import VERSION, Caller, Join, Ping, Voice, parse, serialise
from tests.support import RATE, read
from tests.web import page
from tests.web.browser import ENTER, SPACE, TAB

DOWN, UP = ("keyDown",), ("keyUp",)
ARROW_RIGHT, ARROW_DOWN = "\ue014", "\ue015"


class Listener:
    def __init__(self, browser, link, stack):
        room, self.manifest = parse_invite(link), find_bundle().manifest
        self.browser, self.socket = browser, stack.enter_context(connect(room.socket, max_queue=None))
        self.shown_muted = None
        self.send(Join(VERSION, self.manifest.id, room.room, secrets.token_hex(), "Listener", "fast", key=room.key))

    def send(self, message):
        self.socket.send(serialise(message, self.manifest.bitrates))

    def hears(self, seconds):
        """Whether any speech comes in this time."""
        self.send(Ping(0))
        end, heard = time.monotonic() + seconds, False
        with suppress(TimeoutError):
            while True:
                message = parse(self.socket.recv(max(end - time.monotonic(), 0)), self.manifest.bitrates)
                heard |= isinstance(message, Voice)
                if isinstance(message, Caller):
                    self.shown_muted = message.muted
        return heard

    def expect(self, heard, muted):
        """The room settles on this, and both ends show it."""
        assert any(all(self.hears(0.6) == heard for _ in range(1 if heard else 2)) for _ in range(8)), heard
        self.hears(0.3)
        assert self.shown_muted == muted
        assert self.browser.run("mute.checkVisibility() && mute.ariaPressed") == str(muted).lower()
        if self.browser.run("!!document.querySelector('#on-air')"):
            assert ("is live" in self.browser.text("#on-air")) == heard


@pytest.fixture
def listener(browser, server, tmp_path):
    """In a call with `browser`, whose user never stops talking."""
    speech = read(SAMPLE)
    frames = speech[: len(speech) // 640 * 640].reshape(-1, 640)
    soundfile.write(tmp_path / "talk.wav", np.resize(frames[frames.std(1) > 0.03], 180 * RATE), RATE)
    with ExitStack() as stack:
        link = page.join(browser, page.address(server), echoCancellation="off", profile="fast")
        stack.enter_context(browser.card.saying(tmp_path / "talk.wav"))
        listener = Listener(browser, link, stack)
        listener.expect(heard=True, muted=False)
        yield listener


def pick(browser, selector):
    """Leave the focus on a list, as a choice with the mouse does."""
    browser.click(f"label:has({selector}) > span")
    assert browser.run(f"document.activeElement.matches('{selector}')")


def tab_to(browser, selector):
    for _ in range(20):
        browser.keys(TAB)
        if browser.run(f"document.activeElement.matches('{selector}')"):
            return
    raise AssertionError(f"Tab does not reach {selector}")


def test_the_keys_work_after_a_choice_from_a_list(browser, listener):
    pick(browser, "#profile")
    browser.keys("m")
    listener.expect(heard=False, muted=True)
    assert browser.run("profile.value") == "fast"
    pick(browser, "#bitrate")
    browser.keys(ARROW_DOWN)
    browser.keys(SPACE, DOWN)
    listener.expect(heard=True, muted=False)
    browser.keys(SPACE, UP)
    listener.expect(heard=False, muted=True)
    browser.keys("M")
    listener.expect(heard=True, muted=False)
    assert browser.run("bitrate.value") == "1000"


def test_space_talks_while_muted_and_presses_nothing_that_was_clicked(browser, listener):
    browser.click("#mute")
    browser.keys(SPACE, DOWN)
    listener.expect(heard=True, muted=False)
    browser.keys(SPACE, UP)
    listener.expect(heard=False, muted=True)
    browser.keys(SPACE, DOWN)
    browser.keys("m")
    listener.expect(heard=False, muted=True)
    browser.keys(SPACE, UP)

    browser.click("#pushToTalk")
    browser.keys(SPACE, DOWN)
    listener.expect(heard=False, muted=True)
    browser.keys(SPACE, UP)
    assert browser.run("pushToTalk.checked")
    browser.click("#mute")
    listener.expect(heard=False, muted=False)
    browser.keys(SPACE, DOWN)
    listener.expect(heard=True, muted=False)


def test_with_only_a_keyboard_a_tap_presses_a_control_and_a_hold_talks(browser, listener):
    tab_to(browser, "#mute")
    browser.keys(SPACE)
    listener.expect(heard=False, muted=True)
    browser.keys(SPACE, DOWN)
    listener.expect(heard=True, muted=False)
    browser.keys(SPACE, UP)
    listener.expect(heard=False, muted=True)
    tab_to(browser, "#noiseSuppression")
    browser.keys(SPACE)
    assert browser.run("noiseSuppression.checked")
    assert not listener.hears(1)
    browser.keys(SPACE)
    tab_to(browser, "#profile")
    browser.keys("m")
    listener.expect(heard=True, muted=False)
    assert browser.run("profile.value") == "fast"


@pytest.mark.parametrize("thief", ["another tab", "an open list"])
def test_a_key_whose_release_may_go_unseen_is_released(browser, listener, thief):
    browser.click("#pushToTalk")
    browser.keys(SPACE, DOWN)
    listener.expect(heard=True, muted=False)
    if thief == "an open list":
        browser.click("#bitrate")
    else:
        other = browser.command("browsingContext.create", type="tab")["context"]
        browser.command("browsingContext.activate", context=other)
    listener.expect(heard=False, muted=False)


def test_a_call_keeps_mute_in_view(browser, listener):
    browser.click("#call-tab")
    browser.keys(ARROW_RIGHT)
    browser.click("#hear-tab", enabled=False)
    listener.expect(heard=True, muted=False)
    assert "stays on this device" not in browser.text("body")
    browser.click("#leave")
    browser.click("#hear-tab")
    browser.wait_for("#record:enabled")


def test_a_name_is_typed_whole_and_mutes_nothing(browser, server):
    page.visit(browser, page.address(server))
    browser.click("#name")
    browser.keys("Mary M m" + ENTER)
    browser.wait_for("#link-state", "Connected")
    assert browser.text("#people .name") == "Mary M m"
    assert browser.run("mute.ariaPressed") == "false"
    browser.keys("m")
    browser.wait_for("#on-air[role=status]", "You are muted")
