import io
import re
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from contextcodec import CodecError
from contextcodec.client.local_servers import publish_pin, publish_token, with_own_pin
from contextcodec.commands.announce import announce
from contextcodec.commands.main import app
from contextcodec.server.admission.auth import access_token, key_expiry, load_secret
from contextcodec.server.settings import Settings
from contextcodec.server.transport.tls import OwnCertificates
from contextcodec.streaming.call.invite import parse_invite
from tests.deploy.programs import Replica
from tests.support import SECRET, TOKEN, needs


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
        ("HTTPS_NAME", "https://calls.example", "no scheme or port"),
        ("HTTPS_NAME", "203.0.113.7:8000", "no scheme or port"),
        ("KEY", "key.pem", "goes with --certificate"),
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


def test_https_is_for_other_machines_so_it_needs_the_token(monkeypatch):
    monkeypatch.setattr("contextcodec.server.monitoring.logs.log_to_stderr", lambda: None)
    with pytest.raises(CodecError, match=r"'0.0.0.0' is not loopback"):
        run("serve", "--https", "--no-token")


@pytest.mark.parametrize("command", [["token"], ["link", "https://calls.example"]])
def test_nothing_is_signed_with_a_secret_that_no_server_has(command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("CONTEXTCODEC_SECRET")
    with pytest.raises(CodecError, match="no server has kept a secret"):
        run(*command)
    assert not list(tmp_path.iterdir())
    kept = load_secret(tmp_path / "contextcodec" / "secret")
    assert run(*command)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]
        with publish_token(port, TOKEN), pytest.raises(CodecError, match=f"port {port} was given its secret"):
            run(*command)
        with publish_token(port, access_token(kept)):
            assert run(*command)


def test_a_service_prints_its_pin_and_no_token_and_its_own_user_needs_neither(tmp_path, recording, monkeypatch):
    monkeypatch.setenv("JOURNAL_STREAM", "1:2")
    with Replica(tmp_path, https=1, host="127.0.0.1") as replica:
        page = f"https://{replica.address}"
        run("roundtrip", str(recording), str(tmp_path / "out.wav"), "--server", page)
    [pin] = re.findall(f"{page}/#pin=(\\w+)", replica.log.read_text())
    assert TOKEN not in replica.log.read_text() + replica.output.read_text()
    assert parse_invite(run("link", page)).pin == pin
    assert parse_invite(run("link", page.replace("127.0.0.1", "calls.example"))).pin is None
    assert parse_invite(run("link", f"https://calls.example/#pin={'5e' * 16}")).pin == "5e" * 16


def test_a_link_has_the_pin_at_any_of_the_machines_addresses_and_is_never_one_that_leads_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    publish_pin(8443, "5e" * 16, ["0.0.0.0"])
    assert parse_invite(run("link", "https://127.0.0.1:8443")).pin == "5e" * 16
    assert with_own_pin(parse_invite("https://127.0.0.1:8443")).pin is None  # The server has stopped.
    for address, advice in (("http://127.0.0.1:8443", "give https://"), ("https://0.0.0.0:8443", "no guest can")):
        with pytest.raises(CodecError, match=advice):
            run("link", address)
    publish_pin(8443, None, [])
    assert parse_invite(run("link", "http://127.0.0.1:8443")).pin is None


@needs("zbarimg")
def test_a_scanner_reads_the_codes_that_a_terminal_is_shown(tmp_path, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", screen)
    tls = OwnCertificates(tmp_path, (), "192.168.1.5", time.time())
    announce("wss://192.168.1.5:8000", 8000, tls, Settings(SECRET, "192.168.1.5"), TOKEN)
    rows = [re.findall(r"40m(.*)\x1b", line) or [""] for line in screen.getvalue().splitlines()]
    lit = [[cell in half for cell in f"  {row}".ljust(80)] for [row] in rows for half in ("█▀", "█▄")]
    image = np.kron(lit, np.full((4, 4), 255)).astype(np.uint8)
    (tmp_path / "screen.pgm").write_bytes(b"P5 %d %d 255 " % image.shape[::-1] + image.tobytes())
    read = subprocess.run(["zbarimg", "--raw", "--nodbus", tmp_path / "screen.pgm"], capture_output=True, check=True)
    links = ["http://192.168.1.5:8000/", f"https://192.168.1.5:8000/#token={TOKEN}&pin={tls.pin}"]
    assert sorted(read.stdout.decode().split()) == links
