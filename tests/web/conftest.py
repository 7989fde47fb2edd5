from contextlib import ExitStack

import pytest

from tests.pulse import private_sound_card
from tests.support import needs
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
