import re
import socket
from pathlib import Path

import pytest

from contextcodec.gateway.config import EXAMPLE, parse_config
from contextcodec.streaming.errors import CodecError
from tests.support import run_command

GOOD = """
sip.listen = "192.0.2.20:5060"
peer.pbx.address = "192.0.2.10"
trunk.far.url = "wss://gateway.example.com"
trunk.far.secret = "0123456789abcdef"
[[route]]
from = "pbx"
number = "2XX"
to = "far"
"""


def test_the_example_is_right_with_every_key_set_but_not_with_its_own_secret(tmp_path):
    for name in ("gateway.pem", "gateway.key"):
        (tmp_path / name).touch()
    with pytest.raises(CodecError, match=r"^trunk\.branch\.secret: [^;]*$"):
        parse_config(EXAMPLE.read_text(), tmp_path)
    text = re.sub(r"(?m)^# (?=\w+ = |\[)", "", EXAMPLE.read_text())
    config = parse_config(re.sub('"(REPLACE|the account\'s).*?"', '"0123456789abcdef"', text), tmp_path)
    assert all([config.room, config.twilio, config.audiosocket, config.trunk["branch"].trust])


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("sip.listen", "sip.listne", "sip.listen: it is missing; sip.listne: there is no such key"),
        ("192.0.2.20:5060", "0.0.0.0:5060", "sip.listen: it must be one machine's address"),
        ("192.0.2.20:5060", "192.0.2.20", "sip.listen: it needs a port"),
        ("192.0.2.10", "pbx.example.com", "peer.pbx.address: 'pbx.example.com' is not an IP address"),
        ("192.0.2.10", "192.0.2.0/24", "peer.pbx.address: '192.0.2.0/24' is not"),
        ("192.0.2.10", "[2001:db8::1]", "peer.pbx.address: it must be of the same IP version"),
        ("wss:", "ws:", "trunk.far.url: it must start with wss://"),
        ("0123456789abcdef", "short", "trunk.far.secret: it needs 16"),
        ('far.url = "wss://gateway.example.com"', "far.packet_ms = 80", "trunk.far: it needs a url"),
        ('to = "far"', 'to = "fra"', "route[1].to: 'fra' is not one of: pbx, far, echo"),
        ('"2XX"', "200", "route[1].number: it must be text"),
        ("2XX", "2.X", "route[1].number: '2.X' is not a pattern"),
        ("2XX", "[9-1]", "route[1].number: '[9-1]' is not a pattern"),
        ("peer.pbx", "peer.far", "far: the name is taken"),
        ("[[route]]", 'websocket.listen = "0.0.0.0:8443"\n[[route]]', "websocket.certificate: it is missing"),
        ("[[route]]", 'trunk.far.trust = "none.pem"\n[[route]]', "trunk.far.trust: there is no file"),
        ("[[route]]", "max_calls = 0\n[[route]]", "max_calls: Input should be greater"),
        ("[[route]]", "[[route]", "it is not TOML: "),
    ],
)
def test_an_error_names_its_key(tmp_path, old, new, fault):
    with pytest.raises(CodecError) as error:
        parse_config(GOOD.replace(old, new), tmp_path)
    assert str(error.value).startswith(fault)


@pytest.mark.parametrize(
    ("pattern", "taken", "left"),
    [
        ("2XX", "200 299", "20 2000 300 2a0"),
        ("_9NZ.", "9210 921*5#", "921 9110 9200"),
        ("+4[1-36]*", "+42* +46*", "+44* 42*"),
    ],
)
def test_a_pattern(tmp_path, pattern, taken, left):
    regex = parse_config(GOOD.replace("2XX", pattern), tmp_path).route[0].number.regex
    assert [number for number in f"{taken} {left}".split() if regex.fullmatch(number)] == taken.split()


def test_the_command_names_a_port_that_is_taken(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        text = GOOD.replace("192.0.2.20:5060", f"127.0.0.1:{taken.getsockname()[1]}").replace("192.0.2.10", "127.0.0.1")
        (tmp_path / "site.toml").write_text(text.replace("gateway.example.com", "127.0.0.1:1"), "utf-8-sig")
        assert b"sip.listen: cannot listen on" in run_command("gateway", tmp_path / "site.toml", status=1).stderr


def test_the_file_in_the_manual_is_right(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "guides" / "pbx.md").read_text()
    (tmp_path / "gateway.pem").touch()
    text = manual.partition("```toml")[2].partition("```")[0].replace("REPLACE with the same secret", 16 * "a")
    assert [route.to for route in parse_config(text, tmp_path).route] == ["office", "pbx"]
