"""Calls from real browsers, through a real server."""

import re
import secrets
import subprocess
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import soundfile
from websockets.sync.client import connect

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.server.admission.auth import make_key
from contextcodec.server.runner import background_server
from contextcodec.server.settings import Settings
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import VERSION, Join, Voice, parse, serialise
from tests.replicas import replicas
from tests.support import COMMAND, INTELLIGIBLE, RATE, SECRET, TOKEN, best_stoi, needs, read, serving
from tests.web import page
from tests.web.browser import ENTER, PROGRAMS, SPACE, TAB

UNDERSTOOD = INTELLIGIBLE - 0.2
"""Leaves room for a busy machine's gaps. benchmarks/ has the real figure."""


@contextmanager
def guest(link, name="Guest"):
    """A bare socket in the room."""
    room, manifest = parse_invite(link), find_bundle().manifest
    with connect(room.socket, max_queue=None) as socket:
        join = Join(VERSION, manifest.id, room.room, secrets.token_hex(), name, "fast", key=room.key)
        socket.send(serialise(join, manifest.bitrates))
        socket.recv(30)
        yield (parse(socket.recv(30), manifest.bitrates) for _ in iter(int, 1))


def is_understood(talker, listener, browser, path):
    """From one sound card to another. On a busy machine sound has gaps, so the talker may repeat the sentence."""
    for attempt in range(3):
        heard = path.with_stem(f"{path.stem}{attempt}")
        with listener.recording(heard):
            with talker.saying(SAMPLE) as player:
                browser.wait_for("#people .speaking")
                player.wait()
            browser.wait("!document.querySelector('#people .speaking')")
        if best_stoi(read(SAMPLE), read(heard)) > UNDERSTOOD:
            return True
    return False


@needs(PROGRAMS["chromium"])
@needs(PROGRAMS["firefox"])
@needs("pulseaudio")
def test_two_browsers_hear_each_other(new_caller, server, tmp_path):
    host, other = new_caller("chromium", 44100), new_caller("firefox", 48000)
    link = page.join(host, page.address(server), name="Base camp")
    page.join(other, link, name="Laptop", profile="slow")
    assert is_understood(host.card, other.card, other, tmp_path / "there.wav")
    assert is_understood(other.card, host.card, host, tmp_path / "back.wav")
    assert (host.text("#people li:last-child .name"), other.text("#people li:last-child .name")) == (
        "Laptop",
        "Base camp",
    )
    assert other.text("#link-state") == "Connected, slow profile"
    other.click("#leave")
    host.wait_for("#alone")
    page.wait_for_microphone_off(other)


def test_a_browser_and_a_terminal_hear_each_other(browser, server, sound_card, tmp_path):
    link = page.join(browser, page.address(server))
    with subprocess.Popen([*COMMAND, "call", link], env=sound_card.env, stdin=subprocess.DEVNULL) as terminal:
        try:
            browser.wait_for("#people li:nth-child(2)")
            assert is_understood(sound_card, browser.card, browser, tmp_path / "there.wav")
            assert is_understood(browser.card, sound_card, browser, tmp_path / "back.wav")
        finally:
            terminal.terminate()


def test_loss_counts_what_was_shed_while_the_sound_was_suspended(browser, server, tmp_path):
    browser.preload(
        "window.AudioContext = class extends AudioContext { constructor(terms) { super(terms); window.sound = this } }"
    )
    link = page.join(browser, page.address(server), echoCancellation="off")
    soundfile.write(tmp_path / "talk.wav", np.tile(read(SAMPLE), 20), RATE)
    command = [*COMMAND, "call", link, "--input", tmp_path / "talk.wav", "--output", "-"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as talker:
        try:
            browser.wait("latest.call.counts.played > 10")
            browser.run("sound.suspend()")
            time.sleep(12)
            before = browser.run("latest.call.counts")
            browser.click("#resume")
            report = browser.wait(f"latest.call.counts.played > {before['played'] + 25} && latest.call")
        finally:
            talker.terminate()
    assert report["counts"]["shed"] - before["shed"] > 200
    assert report["loss"] > 0.4


def test_the_echo_test_returns_the_callers_voice(browser, server, tmp_path):
    page.visit(browser, page.address(server))
    browser.click("#echo")
    browser.wait_for("#people", "Echo")
    assert is_understood(browser.card, browser.card, browser, tmp_path / "echo.wav")


def test_echo_is_cancelled_once_there_is_some(browser, server):
    cancelling = "microphones.filter((e) => e.readyState === 'live').map((e) => e.getSettings().echoCancellation)"
    link = page.join(browser, page.address(server))
    assert browser.run(cancelling) == [False]
    browser.card.use_loudspeaker()
    with subprocess.Popen([*COMMAND, "call", link, "--input", SAMPLE, "--output", "-"], stdout=subprocess.DEVNULL):
        browser.wait_for("#echo-found")
    browser.wait_for("#link-state", "Connected")
    assert browser.run(cancelling) == [True]


def test_nothing_is_sent_unless_the_key_is_held_and_the_mute_is_off(browser, server):
    page.visit(browser, page.address(server), pushToTalk=True, bitrate="500")
    browser.keys(TAB + TAB + "Mike" + ENTER)
    browser.wait_for("#link-state", "Connected")

    def sent_while_speaking():
        with guest(browser.run("location.href")) as messages, browser.card.saying(SAMPLE):
            browser.wait("latest.level.peak > 0.1")
            browser.wait("new Promise((done) => setTimeout(done, 1500, true))")
            browser.keys("m")  # Its notice follows any voice that was sent.
            first, voices = next(messages), []
            assert first.name == "Mike"
            while isinstance(message := next(messages), Voice):
                voices.append(message)
            assert message.muted != first.muted
        return {voice.packet.bitrate for voice in voices}

    assert sent_while_speaking() == set()
    browser.keys(SPACE, ("keyDown",))
    assert sent_while_speaking() == set()  # Muted.
    browser.keys(SPACE, ("keyUp", "keyDown"))
    assert sent_while_speaking() == {500}


def test_names_are_text_and_a_full_room_fits_a_phone_with_each_name_whole(browser, server):
    names = ["<img src=x onerror=alert(1)>", "\x1b[2Jclear", "W" * 40, *["Guest"] * (SEATS - 4)]
    browser.resize(320, 640)
    link = page.join(browser, page.address(server), name="<b>Me</b>", pushToTalk=True)
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(guest(link, name))
        browser.wait_for(f"#people li:nth-child({SEATS})")
        shown = browser.run("[...document.querySelectorAll('#people .name')].map(e => e.textContent)")
        assert shown[:3] == ["<b>Me</b>", names[0], "\\x1b[2Jclear"]
        assert browser.run("document.querySelectorAll('#people img, #people b').length") == 0
        assert browser.run("document.documentElement.scrollWidth") <= 320
        clipped = "e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight + 2"
        assert not browser.run(f"[...document.querySelectorAll('#people .name')].some({clipped})")


def test_a_lost_link_is_explained_and_the_call_comes_back(browser):
    with serving() as server:
        link = page.join(browser, page.address(server))
        browser.click("#mute")
    browser.wait_for("#notice", "The connection is lost")
    with background_server(Settings(SECRET, port=int(server.rpartition(":")[2]))):
        browser.wait_for("#link-state", "Connected")
        assert browser.text("#notice") == ""
        with guest(link) as messages:
            assert next(messages).muted


def test_a_call_moves_from_a_draining_server_and_keeps_its_id(browser):
    with replicas() as servers:
        link = page.join(browser, page.address(servers.url))
        call_id = browser.text("#call-id")
        watch = "new MutationObserver(() => (window.upset = true))"
        browser.run(f"{watch}.observe(notice, {{childList: true, subtree: true}})")
        servers.switch()
        servers.drain()
        with guest(link, "Visitor") as messages:
            assert next(messages).name == "Guest"
        assert browser.run("window.upset") is None
        assert re.fullmatch("Call [0-9a-f]{8}", call_id)
        assert browser.text("#call-id") == call_id
        browser.click("#leave")


def test_starting_a_call_asks_for_the_token_which_stays_out_of_the_link(browser, guarded):
    page.visit(browser, guarded)
    browser.click("#join")
    browser.wait_for("#notice", "This server needs its token")
    browser.keys(TOKEN + ENTER)
    browser.wait_for("#link-state", "Connected")
    link = page.join(browser, f"{guarded}#token={TOKEN}")
    assert page.copied_link(browser) == link == parse_invite(link).page
    assert TOKEN not in link + browser.run("JSON.stringify([localStorage, sessionStorage])")


def test_a_signed_link_admits_without_the_token_until_it_expires(browser, guarded):
    room = secrets.token_hex(16)
    fresh, stale = (f"{guarded}#room={room}&key={make_key(SECRET, room, int(time.time()) + s)}" for s in (3600, -1))
    assert page.join(browser, fresh) == fresh
    page.visit(browser, stale)
    browser.click("#join")
    browser.wait_for("#notice", "This link has expired")
