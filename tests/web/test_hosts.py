"""A host on the page, and a guest on the page under a host."""

import secrets
import threading
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosed

from contextcodec.server.rooms.hosting import Hosting
from contextcodec.server.runner import background_server
from contextcodec.server.settings import Settings
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Action, Caller, Close
from tests.support import SECRET, TOKEN, serving
from tests.web import page
from tests.web.browser import SPACE
from tests.web.callers import Other, terminal

QUICK = {"echoCancellation": "off"}
PIN = "0123456789abcdef" * 2
TILES = """[...document.querySelectorAll("#people li")].map((tile) => [
    tile.querySelector(".name").innerText,
    ...[".host", ".orders"].map((part) => tile.querySelector(part).checkVisibility()),
])"""


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def host_a_room(stack, address):
    """The host, and the link."""
    link = f"{address}#room={secrets.token_hex(16)}"
    host = Other(stack, link, "Ann", TOKEN)
    return host, f"{link}&key={host.standing.key}"


def reload(browser):
    browser.command("browsingContext.reload", context=browser.tab, wait="complete")
    browser.wait_for("#join:enabled")


def is_refused(browser, words):
    page.press(browser, "#join")
    browser.wait_for("#notice", words)
    browser.wait_for("#join:enabled")


def refusal(stack, link):
    with pytest.raises(ConnectionClosed) as closed:
        Other(stack, link)
    return closed.value.rcvd.code


def test_a_host_mutes_removes_locks_and_replaces_the_link(one_browser, guarded, stack, sound_card):
    browser = one_browser
    pinned = page.join(browser, f"{guarded}#token={TOKEN}&pin={PIN}", name="Ann", **QUICK)
    link = pinned.removesuffix(f"&pin={PIN}")  # This server has no TLS for the others to pin.
    assert page.copied_link(browser) == pinned == f"{parse_invite(link).page}&pin={PIN}"
    with terminal(sound_card, link, "--name", "Ann") as guest:
        browser.wait_for("#people li:nth-child(2)")
        assert browser.run(TILES) == [["Ann", True, False], ["Ann (2)", False, True]]
        page.press(browser, "li:nth-child(2) .silence")
        guest.wait_for("The host has muted you.")
        browser.wait_for("#people li:nth-child(2)", "Muted by host")
        page.press(browser, "li:nth-child(2) .silence")
        guest.wait_for("The host lets you unmute.")

        page.press(browser, "li:nth-child(2) .remove")
        browser.wait_for("#question", "They still have the link")
        page.press(browser, "#no")
        page.press(browser, "#lock")
        guest.wait_for("The room is locked.")  # So Cancel removed nobody.
        browser.wait_for("#door", "The room is locked")
        assert refusal(stack, link) == Close.LOCKED
        page.press(browser, "li:nth-child(2) .remove")
        page.press(browser, "#yes")
        guest.wait_for("the host has removed you")

    page.press(browser, "#lock")
    browser.wait_for("#lock", "Lock room")
    page.press(browser, "#relink")
    page.press(browser, "#yes")
    browser.wait_for("#door", "The old link has stopped working")
    assert pinned != page.copied_link(browser) == browser.run("location.href")
    assert refusal(stack, link) == Close.EXPIRED
    Other(stack, browser.run("location.href").removesuffix(f"&pin={PIN}"), "Bo")

    # The page keeps no token, so after a reload it asks again.
    reload(browser)
    browser.click("#token")
    browser.keys("wrong")
    page.enter(browser)
    browser.wait_for("#notice", "That token is wrong, so you are a guest")
    assert browser.run(TILES) == [["Ann", False, False], ["Bo", False, False]]
    page.press(browser, "#leave")
    browser.choose("#token", TOKEN)
    page.enter(browser)
    browser.wait_for("#lock")


def test_a_guest_of_a_terminal_stays_muted_until_they_unmute(one_browser, guarded, stack, sound_card):
    browser, (witness, link) = one_browser, host_a_room(stack, guarded)
    page.join(browser, link, name="Ann", **QUICK)
    with terminal(sound_card, link, "--name", "Desk", "--token", TOKEN) as host:
        host.wait_for("Ann (2) is here.")
        browser.wait_for("#people li:nth-child(3)")
        assert browser.run(TILES) == [["Ann (2)", False, False], ["Ann", True, False], ["Desk", True, False]]
        assert not browser.run("hosting.checkVisibility()")
        host.press("s2")
        browser.wait_for("#on-air", "The host has muted you.")
        witness.next(Caller, lambda caller: caller.silenced and caller.muted)
        browser.click("#mute", enabled=False)
        browser.keys("m")
        browser.keys(SPACE, ("keyDown",))
        assert (browser.text("#on-air"), browser.run("mute.ariaPressed")) == ("The host has muted you.", "true")
        host.press("s2")
        browser.wait_for("#on-air", "You are muted. The host lets you unmute.")
        browser.keys(SPACE, ("keyUp",))
        assert witness.next(Caller, lambda caller: not caller.silenced).muted
        browser.keys("m")
        witness.next(Caller, lambda caller: caller.name == "Ann (2)" and not caller.muted)

        host.press("ny")
        browser.wait_for("#door", "The host has replaced the link")
        assert browser.run("copy.disabled")
        host.press("x2")
        browser.wait_for("#notice", "The host has removed you from the call")
        page.wait_for_microphone_off(browser)


def test_a_reload_keeps_a_guests_place_and_a_copy_of_the_tab_does_not_take_it(browser, guarded, stack):
    host, link = host_a_room(stack, guarded)
    page.join(browser, link, name="Bo", **QUICK)
    for action in (Action.MUTE, Action.LOCK, Action.RELINK):
        host.order(action, host.meet("Bo") if action is Action.MUTE else None)
    browser.wait_for("#copy:disabled")
    reload(browser)
    page.enter(browser)
    browser.wait_for("#on-air", "The host has muted you.")
    assert browser.run("copy.disabled")

    first, stored = browser.tab, browser.run("JSON.stringify(sessionStorage)")
    browser.tab = browser.command("browsingContext.create", type="tab")["context"]
    page.visit(browser, link)
    browser.run(f"void Object.assign(sessionStorage, {stored})")  # As a browser does when it duplicates a tab.
    is_refused(browser, "The host has replaced this link")
    browser.tab = first
    assert browser.text("#link-state").startswith("Connected")


def test_a_removed_guest_cannot_return_to_a_locked_room_before_or_after_a_restart(browser, stack, tmp_path):
    def is_kept_out():
        is_refused(browser, "The host has removed you")
        kept = browser.run("JSON.stringify(sessionStorage)")
        browser.run("sessionStorage.clear()")  # As in a new tab.
        is_refused(browser, "The host has locked this room")
        browser.run(f"void Object.assign(sessionStorage, {kept})")

    with serving(require_token=True, rules_folder=tmp_path) as server:
        host, link = host_a_room(stack, page.address(server))
        page.join(browser, link, name="Bo", **QUICK)
        guest = host.meet("Bo")
        host.order(Action.LOCK)
        host.order(Action.REMOVE, guest)
        browser.wait_for("#notice", "The host has removed you")
        reload(browser)
        is_kept_out()
    with background_server(Settings(SECRET, port=int(server.rpartition(":")[2]), rules_folder=tmp_path)):
        is_kept_out()
        browser.click("#as-host")
        browser.keys(TOKEN)
        page.enter(browser)
        browser.wait_for("#lock", "Unlock room")


def test_an_outage_shows_and_the_page_brings_the_rules_to_a_server_that_forgot_them(one_browser, stack, monkeypatch):
    def shows_an_outage():
        assert browser.text("#people li:nth-child(2) small") == "Out of reach"
        assert "round trip" not in browser.text("#figures")
        assert "link" not in browser.text("main").replace("Copy link", "").replace("Replace link", "").lower()
        assert browser.run("lock.disabled")

    browser, thawed, obey = one_browser, threading.Event(), Hosting.obey
    monkeypatch.setattr(Hosting, "obey", lambda *terms: (thawed.wait(60), obey(*terms)))  # It stalls the whole server.
    with serving(require_token=True) as server:
        link = page.join(browser, f"{page.address(server)}#token={TOKEN}", **QUICK)
        Other(stack, link, "Bo")
        browser.wait_for("#delay", "round trip")
        page.press(browser, "#lock")
        browser.wait_for("#link-state", "Waiting for the network")
        shows_an_outage()
        thawed.set()
        browser.wait_for("#door", "The room is locked")
        page.press(browser, "#relink")
    browser.wait_for("#notice", "The connection is lost")
    shows_an_outage()
    page.press(browser, "#yes")
    browser.wait_for("#notice", "The server did not get that")
    with background_server(Settings(SECRET, port=int(server.rpartition(":")[2]))):
        browser.wait_for("#link-state", "Connected")
        assert refusal(stack, link) == Close.LOCKED
        assert page.copied_link(browser) == browser.run("location.href")


def test_a_guest_gives_up_their_seat_to_the_host(one_browser, guarded, stack):
    browser, (_, link) = one_browser, host_a_room(stack, guarded)
    page.visit(browser, link, **QUICK)
    for _ in range(SEATS - 2):
        Other(stack, link)
    page.enter(browser)
    Other(stack, link, "Second host", TOKEN)
    browser.wait_for("#notice", "Your seat has gone to the host")
    is_refused(browser, "This call is full")
    page.wait_for_microphone_off(browser)


def test_a_guest_cannot_copy_a_link_that_has_expired(one_browser, stack):
    browser = one_browser
    with serving(require_token=True) as server:
        _, link = host_a_room(stack, page.address(server))
        page.join(browser, link, **QUICK)
        assert page.copied_link(browser) == link
        browser.run("void (Date.now = ((now) => () => now() + 7 * 24 * 3600e3)(Date.now))")
        browser.wait_for("#door", "Your link has expired")
        assert browser.run("copy.disabled")
