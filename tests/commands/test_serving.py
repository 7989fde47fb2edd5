import time

import pytest
import typer
from typer.testing import CliRunner

from contextcodec import CodecError
from contextcodec.commands.main import app
from contextcodec.server.admission.auth import key_expiry
from contextcodec.streaming.call.invite import parse_invite
from tests.support import SECRET


def run(*arguments, **env):
    return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False).stdout


def test_each_flag_of_serve_is_also_a_variable():
    options = typer.main.get_command(app).commands["serve"].params
    assert [option.envvar for option in options] == [f"CONTEXTCODEC_{option.name.upper()}" for option in options]


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("PEER", "one:8000 two", "HOST:PORT, unlike 'two'"),
        ("PEER", "http://one:8000", "HOST:PORT"),
        ("TRUSTED_PROXY", "caddy", "an address or a network"),
        ("LINK_LIFETIME", "3", "such as 90m"),
    ],
)
def test_a_bad_setting_is_named(variable, value, advice, monkeypatch):
    monkeypatch.setattr("contextcodec.server.monitoring.logs.log_to_stderr", lambda: None)
    with pytest.raises(CodecError, match=advice):
        run("serve", "--port", "0", **{f"CONTEXTCODEC_{variable}": value})


def test_a_link_is_signed_for_its_lifetime_and_can_be_renewed():
    link = parse_invite(run("link", "https://calls.example/#token=private", "--link-lifetime", "90m"))
    renewed = parse_invite(run("link", link.page))
    assert (link.token, link.server, renewed.room) == (None, "calls.example", link.room)
    lifetimes = [key_expiry(SECRET, link.room, key) - time.time() for key in (link.key, renewed.key)]
    assert lifetimes == pytest.approx([5400, 7 * 86400], abs=60)
