from contextlib import ExitStack

import pytest

from tests.pulse import private_sound_card
from tests.support import needs, serving
from tests.web import page
from tests.web.browser import PROGRAMS, launch


@pytest.fixture(params=[pytest.param(name, marks=[needs(PROGRAMS[name]), needs("pulseaudio")]) for name in PROGRAMS])
def kind(request):
    return request.param


@pytest.fixture
def new_caller():
    """Makes a browser with a sound card of its own, as `browser.card`. A page that logs an error fails the test."""
    browsers = []
    with ExitStack() as stack:

        def make(kind, rate=48000, microphone=True):
            card = stack.enter_context(private_sound_card(rate))
            browser = stack.enter_context(launch(kind, card.env, microphone))
            browser.card = card
            browser.preload(page.WATCH)
            browsers.append(browser)
            return browser

        yield make
        assert [error for browser in browsers for error in browser.errors] == []


@pytest.fixture
def browser(kind, new_caller):
    return new_caller(kind)


@pytest.fixture(params=[pytest.param("chromium", marks=[needs(PROGRAMS["chromium"]), needs("pulseaudio")])])
def one_browser(request, new_caller):
    """For what cannot differ between browsers."""
    return new_caller(request.param)


@pytest.fixture
def guarded():
    """The page of a server that asks for its token."""
    with serving(require_token=True) as server:
        yield page.address(server)
