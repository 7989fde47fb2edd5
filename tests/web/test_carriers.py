"""Real browsers on WebTransport, beside other callers, and on a path that stops passing UDP."""

import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.server.transport.webtransport import WebTransportPort
from contextcodec.streaming.protocol import Voice
from tests.support import COMMAND, RATE, metric, read, serving
from tests.web import page
from tests.web.test_calling import guest, is_understood


@pytest.fixture
def firewall(monkeypatch):
    """While `blocks`, no packet reaches the server's WebTransport port or leaves it."""
    state, receive, send = SimpleNamespace(blocks=False), WebTransportPort.datagram_received, WebTransportPort._send
    monkeypatch.setattr(WebTransportPort, "datagram_received", lambda *terms: None if state.blocks else receive(*terms))
    monkeypatch.setattr(WebTransportPort, "_send", lambda *terms: 0 if state.blocks else send(*terms))
    return state


@contextmanager
def terminal(link, *options, env=None):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*COMMAND, "call", link, *options], env=env, **quiet) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_for_carrier(browser, server, name):
    """At both ends."""
    browser.wait_for("#carrier", {"websocket": "the WebSocket", "webtransport": "WebTransport"}[name])
    for _ in range(300):
        if metric(server, "legs", carrier="webtransport") == (name == "webtransport"):
            return
        browser.run("new Promise((done) => setTimeout(done, 100))")
    pytest.fail(f"the server never came to the {name}")


def test_callers_on_all_three_carriers_share_a_room(browser, sound_card, tmp_path):
    with serving() as server:
        link = page.join(browser, page.address(server))
        wait_for_carrier(browser, server, "webtransport")
        with terminal(link, env=sound_card.env):
            browser.wait_for("#people li:nth-child(2)")
            assert is_understood(sound_card, browser.card, browser, tmp_path / "there.wav")
            assert is_understood(browser.card, sound_card, browser, tmp_path / "back.wav")
            with guest(link) as messages, browser.card.saying(SAMPLE):
                assert any(isinstance(message, Voice) for message in messages)
                carriers = ("websocket", "srtp", "webtransport")
                assert [metric(server, "legs", carrier=carrier) for carrier in carriers] == [1, 1, 1]
        assert browser.text("#link-loss b") == "0.0 % in"
        assert browser.run("latest.call.counts.malformed") == 0


def test_a_call_falls_back_to_the_websocket_and_returns(browser, firewall, tmp_path):
    talk = tmp_path / "talk.wav"
    soundfile.write(talk, np.tile(read(SAMPLE), 40), RATE)

    def both_hear():
        played = browser.run("latest.call.counts.played")
        browser.wait(f"latest.call.counts.played > {played + 25}")
        with guest(link) as messages:
            seat = next(message.seat for message in messages if getattr(message, "name", "") == "Page")
            assert any(isinstance(message, Voice) and message.seat == seat for message in messages)

    with serving() as server:
        link = page.join(browser, page.address(server), name="Page", echoCancellation="off")
        call_id = browser.text("#call-id")
        with terminal(link, "--input", talk, "--output", "-"), browser.card.saying(talk):
            for name in ("webtransport", "websocket", "webtransport"):
                firewall.blocks = name == "websocket"
                wait_for_carrier(browser, server, name)
                both_hear()
        assert (browser.text("#call-id"), browser.text("#notice")) == (call_id, "")


def test_a_session_that_ends_is_opened_again(browser, monkeypatch):
    peers, offer = [], WebTransportPort.offer
    monkeypatch.setattr(WebTransportPort, "offer", lambda *terms: peers.append(offer(*terms)) or peers[-1])
    with serving() as server:
        page.join(browser, page.address(server))
        wait_for_carrier(browser, server, "webtransport")
        first = peers[0]._session
        first._loop.call_soon_threadsafe(first.close)
        browser.wait_for("#carrier", "the WebSocket")
        wait_for_carrier(browser, server, "webtransport")
        assert [peer._session not in (None, first) for peer in peers] == [True]
