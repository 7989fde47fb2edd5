"""What the page says of a bad link or token, and what it does about a slip of the hand."""

import secrets
import time
from contextlib import ExitStack

from contextcodec.server.admission.auth import make_key
from tests.support import SECRET, TOKEN
from tests.web import page
from tests.web.browser import ENTER
from tests.web.callers import Other


def make_link(address, secret=SECRET):
    room = secrets.token_hex(16)
    return f"{address}#room={room}&key={make_key(secret, room, int(time.time()) + 3600)}"


def double_click(browser, selector, pause_ms):
    browser.wait_for(f"{selector}:enabled")
    time.sleep(0.55)
    box = browser.run(f"document.querySelector('{selector}').getBoundingClientRect()")
    move = {"type": "pointerMove", "x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
    click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
    actions = [move, *click, {"type": "pause", "duration": pause_ms}, *click]
    source = {"type": "pointer", "id": "pointer", "actions": actions}
    browser.command("input.performActions", context=browser.tab, actions=[source])


def test_each_bad_link_and_token_has_its_own_words_which_a_good_link_takes_away(one_browser, guarded):
    browser, good = one_browser, make_link(guarded)
    page.visit(browser, guarded, echoCancellation="off")
    page.press(browser, "#join")
    browser.wait_for("#notice", "This server needs its token")
    browser.keys(TOKEN[:-1] + ENTER)
    browser.wait_for("#notice", "That token is wrong")
    browser.choose("#token", "")

    def good_link_clears_it():
        page.follow(browser, good)
        browser.wait("!notice.innerText && join.innerText === 'Join'")

    good_link_clears_it()
    cut_in_room, cut_at_key = good[: good.index("&") - 5], good[: good.index("&key=") + 5]
    for damaged in (good[:-1], good[:-33], cut_at_key, cut_in_room, f"{good}.", f"{good})", f"{good}&pin=0123"):
        page.follow(browser, damaged)
        browser.wait_for("#notice", "This link is damaged")
        good_link_clears_it()
    for plausible in (good.partition("&")[0], make_link(guarded, "another server's secret")):
        page.follow(browser, plausible)
        page.press(browser, "#join")
        browser.wait_for("#notice", "This link is damaged")
        good_link_clears_it()

    page.enter(browser, "#echo")
    browser.wait_for("#people", "Echo")
    browser.wait_for("#echo-help", "Say a sentence")
    page.press(browser, "#leave")
    assert browser.run("location.href") == good
    page.enter(browser)
    assert "Say a sentence" not in browser.text("body")


def test_a_double_click_is_one_click_and_back_asks_first(browser, server):
    page.visit(browser, page.address(server), echoCancellation="off")
    browser.click("#hear-tab")
    double_click(browser, "#record", 0)
    browser.wait_for("#hear-state", "Recording: 1 of")
    double_click(browser, "#record", 100)
    browser.wait_for("#hear-state", "s of speech")
    browser.run("(record.click(), record.click())")  # Stopped before the microphone is open.
    browser.wait_for("#hear-state", "That was too short")

    browser.click("#call-tab")
    # Wherever the layout puts Mute, it is now under the second click.
    browser.run("void Object.assign(mute.style, {position: 'fixed', inset: 0})")
    double_click(browser, "#join", 100)
    browser.wait_for("#link-state", "Connected")
    assert browser.text("#on-air") == "Your microphone is live."
    browser.run("void (mute.style.position = '')")

    link, call_id = browser.run("location.href"), browser.text("#call-id")
    for leaving in ("history.back()", f"location.href = '{make_link(page.address(server))}'", "history.back()"):
        browser.run(f"void ({leaving})")
        browser.wait_for("#question", "Leave the call?")
        page.press(browser, "#no")
        assert (browser.run("location.href"), browser.text("#call-id")) == (link, call_id)
    with ExitStack() as stack:
        Other(stack, link, "Bo").meet("Guest")
    browser.run("history.back()")
    page.press(browser, "#yes")
    browser.wait_for("#join:enabled")
    page.wait_for_microphone_off(browser)
    assert browser.run("location.href") == link
