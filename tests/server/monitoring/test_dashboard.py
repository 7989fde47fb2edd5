"""The dashboard in a real browser."""

import os
import secrets
import time

import msgpack
from websockets.sync.client import connect

from contextcodec.streaming.protocol import Join, Ping, Report, serialise
from tests.support import TOKEN, needs, serving
from tests.web.browser import ENTER, launch


@needs("chromedriver")
def test_the_printed_link_opens_the_page_and_its_token_leaves_the_address():
    with launch("chromium", os.environ) as browser, serving(require_token=True) as url:
        page = f"{url.replace('ws', 'http', 1)}/dashboard"
        browser.open(f"{page}#token={TOKEN}")
        browser.wait_for("#tiles", "in 0 rooms")
        assert browser.run("location.href") == page


@needs("chromedriver")
def test_the_page_asks_for_the_token_names_a_bad_call_and_says_when_the_server_has_gone(bundle):
    room = secrets.token_hex(16)
    with launch("chromium", os.environ) as browser:
        with serving(require_token=True) as url:
            browser.open(f"{url.replace('ws', 'http', 1)}/dashboard")
            browser.wait_for("#login")
            browser.keys(f"wröng{ENTER}")
            browser.wait_for("#refused")
            browser.keys(f"{TOKEN}{ENTER}")
            browser.wait_for("#network .empty", "No round trip")
            browser.wait_for("#tiles", "in 0 rooms")
            with connect(f"{url}/v1/rooms/{room[:8]}", proxy=None) as socket:
                socket.send(serialise(Join(1, bundle.manifest.id, room, "c" * 16, token=TOKEN)))
                call = msgpack.unpackb(socket.recv())["call"]

                def shown(selector, text):
                    for _ in range(120):
                        socket.send(serialise(Ping(0, Report(400, 120, played=40, concealed=10))))
                        time.sleep(0.5)
                        if text in browser.text(selector):
                            return True
                    return False

                assert shown("#worst tbody", f"{call}\tChoppy\troom {room[:8]}")
                assert shown("#worst tbody", "WebSocket\t200 ms\t120 ms\t\u2013\t20 %")
                assert shown("#network .legend", "20")
                figures = browser.run("[...document.querySelectorAll('#delays .c0 dd')].map(e => e.innerText)")
                assert [round(int(figure), -1) for figure in figures[:3]] == [420, 200, 120]
                assert figures[4:] == ["\N{EN DASH}"] * 2  # A room uses no engine.
                assert browser.run("document.querySelector('#network .line').getAttribute('d')").startswith("M")
            browser.wait_for("#closes", "vanished")
            browser.resize(360, 700)
            assert browser.wait("document.documentElement.scrollWidth <= innerWidth")
            assert browser.run("performance.getEntriesByType('resource').every(e => e.name.startsWith(origin))")
        browser.wait_for("#verdict", "does not answer")
        assert browser.errors == []
