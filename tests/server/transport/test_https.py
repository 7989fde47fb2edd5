"""A server that speaks TLS itself, and what our client says of each certificate."""

import asyncio
import http.client
import socket
import ssl
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
import uvloop
from cryptography import x509

from contextcodec import CodecError
from contextcodec.client import SessionError
from contextcodec.client.trust import PinError, pin_of, pinned
from contextcodec.server.admission.auth import sign
from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.server.settings import Https
from contextcodec.server.transport import own_names, tls, tls_listener
from contextcodec.server.transport.authority import make_authority
from contextcodec.server.transport.certificates import new_key
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.protocol import TLS_RECORD_BYTES
from tests.deploy.callers import caller, eventually, meeting
from tests.gateway.test_sockets import asterisk, free_ports, lobby, running
from tests.server.transport.test_authority import AUTHORITY, KEY, NOW, ROOT_KEY, site, write, write_key
from tests.support import SECRET, TOKEN, exchange, http_get, metric, serving


@contextmanager
def secure(https, **settings):
    with serving(require_token=True, https=https, **settings) as url:
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        yield SimpleNamespace(url=url, page=url.replace("wss", "https"), address=address, pin=pin_at(address))


def pin_at(address):
    return pin_of(x509.load_pem_x509_certificate(ssl.get_server_certificate(address).encode()))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with secure(Https(tmp_path_factory.mktemp("https"))) as server:
        yield server


def plain(server, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(*server.address)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())


async def refusal(url):
    with pytest.raises(SessionError) as refused:
        await exchange(url, "loopback", [], token=TOKEN)
    return str(refused.value)


async def test_a_pin_is_all_that_a_terminal_needs_and_its_invite_carries_it_on(own, speech):
    link = f"{own.page}/#token={TOKEN}&pin={own.pin}"
    assert len((await exchange(link, "loopback", [speech]))[0]) == len(speech)
    async with caller(parse_invite(link), "Host") as host:
        invite = parse_invite(host.news[1].rpartition(" ")[2])
        assert (invite.pin, invite.token) == (own.pin, None)
        async with caller(invite, "Guest") as guest:
            await meeting(host, guest)
            await eventually(lambda: guest.connection.carrier == "srtp")


async def test_the_root_comes_over_plain_http_and_then_the_records_are_counted(own, server, tmp_path, monkeypatch):
    root = plain(own, "/root.crt")
    assert root.headers["Content-Type"] == "application/x-x509-ca-cert"
    assert 'href="/root.crt"' in plain(own, "/").text
    (tmp_path / "root").write_text(root.text)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root"))
    assert http_get(own.page, "/")[0] == 200

    async def cost(url, page):
        before = metric(page, "wire_bytes_total", direction="in")
        await exchange(url, "loopback", [], token=TOKEN)
        await eventually(lambda: metric(page, "sessions", mode="loopback") == 0)
        return metric(page, "wire_bytes_total", direction="in") - before

    assert await cost(own.url, own.page) - await cost(server, server) == 2 * TLS_RECORD_BYTES  # Hello and end.


def test_plain_http_serves_probes_and_replicas_and_sends_the_rest_to_https(own):
    assert [plain(own, path).status for path in ("/healthz", "/readyz?for=calls")] == [200, 200]
    tokens = (TOKEN, sign(SECRET, "peer"))
    assert [plain(own, "/v1/claims", "POST", Authorization=f"Bearer {each}").status for each in tokens] == [401, 204]
    for path in ("/metrics", "/dashboard/data?a=1", "/service-worker.js"):
        moved = plain(own, path, Authorization=f"Bearer {TOKEN}")
        assert (moved.status, moved.headers["Location"]) == (307, own.page + path)
    for host in ('"><script>', "[", ""):
        page = plain(own, "/", Host=host)
        assert (page.status, "<script" in page.text) == (200, False)


async def test_each_wrong_way_in_is_explained(own, server):
    assert "signed by nobody that this machine trusts" in await refusal(own.url)
    assert "not the one that the link pins" in await refusal(f"{own.url}/#pin={'0' * 32}")
    with pytest.raises(PinError):
        pinned("0" * 32).wrap_socket(socket.create_connection(own.address))
    assert "that port speaks TLS" in await refusal(own.url.replace("wss", "ws"))
    assert "does not speak TLS" in await refusal(server.replace("ws", "wss"))


@pytest.mark.parametrize(
    ("name", "days", "words"),
    [("127.0.0.1", -400, "has expired"), ("127.0.0.1", 9, "not valid yet"), ("desk.local", 0, "for another name")],
)
async def test_each_fault_in_a_certificate_is_explained(name, days, words, tmp_path, monkeypatch):
    authority = make_authority(KEY.public_key(), [name], NOW + days * 86400, ROOT_KEY)
    monkeypatch.setenv("SSL_CERT_FILE", str(write(tmp_path / "root", authority.root)))
    with site(tmp_path, authority.leaves[:1]) as port:
        assert words in await refusal(f"wss://127.0.0.1:{port}")


def test_given_files_are_served_and_read_again_when_they_change(tmp_path):
    files = write(tmp_path / "chain", AUTHORITY.leaves[0]), write_key(tmp_path / "key")
    with secure(Https(tmp_path / "unused", (), *files)) as server:
        assert server.pin == pin_of(AUTHORITY.leaves[0])
        assert plain(server, "/").headers["Location"] == f"{server.page}/"
        renewed = make_authority((key := new_key()).public_key(), ["127.0.0.1"], NOW).leaves[0]
        write(files[0], renewed)
        assert pin_at(server.address) == server.pin  # Half of a renewal.
        write_key(files[1], key)
        assert pin_at(server.address) == pin_of(renewed)
    assert not (tmp_path / "unused").exists()


def test_only_a_private_certificate_is_pinned_and_a_useless_one_is_refused(tmp_path, monkeypatch):
    def load(leaf=AUTHORITY.leaves[0], key=KEY):
        return tls.GivenCertificate(write(tmp_path / "chain", leaf), write_key(tmp_path / "key", key), (), "0.0.0.0")

    assert (load().pin, load().names) == (pin_of(AUTHORITY.leaves[0]), ["127.0.0.1", "desk.local"])
    monkeypatch.setattr("certifi.where", lambda: write(tmp_path / "public", AUTHORITY.root))
    assert load().pin is None
    with pytest.raises(CodecError, match="a certificate and its key"):
        load(key=new_key())
    with pytest.raises(CodecError, match="expired on"):
        load(make_authority(KEY.public_key(), ["127.0.0.1"], NOW - 400 * 86400).leaves[0])


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01\x02\x00\x01"])
def test_a_handshake_that_stalls_is_ended(own, sent, monkeypatch):
    monkeypatch.setattr(tls_listener, "HANDSHAKE_S", 0.1)
    with socket.create_connection(own.address, 30) as stalled:
        stalled.sendall(sent)
        assert stalled.recv(1) == b""


def test_a_client_that_is_silent_after_its_handshake_cannot_hold_its_socket(tmp_path):
    with secure(Https(tmp_path), handshake_timeout_s=0.1) as server:
        silent = pinned(server.pin).wrap_socket(socket.create_connection(server.address, 30))
        with socket.socket(fileno=silent.detach()) as bare:
            bare.settimeout(30)
            assert bare.makefile("rb").read()  # The server's close_notify, and then the end.


@pytest.mark.parametrize("loop", [asyncio, uvloop])
def test_what_is_still_unsent_when_the_server_closes_arrives_whole(loop, tmp_path, monkeypatch):
    class Download(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, _):
            for _ in range(256):
                self.transport.write(bytes(65536))
            self.transport.close()

    def fetch(address):
        with pinned(certificates.pin).wrap_socket(socket.create_connection(address, 30)) as slow:
            slow.sendall(b"?")
            time.sleep(0.2)
            return len(slow.makefile("rb").read())

    async def serve():
        limiter = HandshakeLimiter(SimpleNamespace(behind=True))
        with socket.create_server(("127.0.0.1", 0)) as listening:
            listener = tls_listener.TlsListener(listening, certificates, limiter, Download, asyncio.Protocol)
            size = await asyncio.to_thread(fetch, listening.getsockname())
            listener.close()
            await listener.wait_closed()
            return size

    monkeypatch.setattr(tls_listener, "_SWEEP_S", 0.001)
    certificates = tls.load_tls(Https(tmp_path), "127.0.0.1")
    with asyncio.Runner(loop_factory=loop.new_event_loop) as runner:
        assert runner.run(serve()) == 256 * 65536


async def test_a_gateways_room_needs_only_the_link(own):
    (port,), link = free_ports(1), parse_invite(f"{own.page}/#token={TOKEN}&pin={own.pin}")
    room = f'room.meeting = {{ link = "{link.page}", token = "{TOKEN}" }}'
    async with caller(link, "Host") as host, running(lobby(port, "meeting") + room), asterisk(port):
        await eventually(lambda: [each.name for each in host.mixer.callers.values()] == ["Phone"])


def test_a_crowd_of_silent_connections_pushes_out_its_own(own, monkeypatch):
    monkeypatch.setattr(tls_listener, "MOST_HANDSHAKES", 4)
    with ExitStack() as stack:
        slow = stack.enter_context(socket.create_connection(own.address, 30))
        crowd = [stack.enter_context(socket.create_connection(own.address, 30, ("127.0.0.2", 0))) for _ in range(9)]
        assert [each.recv(1) for each in crowd[:6]] == [b""] * 6
        slow.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
        assert slow.recv(12) == b"HTTP/1.1 200"


def test_the_link_names_the_address_that_a_phone_is_likeliest_to_reach(monkeypatch):
    devices = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.2", "wlan0": "192.168.1.5"}
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=address)] for name, address in devices.items()}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: entries)
    monkeypatch.setattr("psutil.net_if_stats", lambda: {name: SimpleNamespace(isup=name != "eth0") for name in devices})
    monkeypatch.setattr("socket.gethostname", lambda: "Desk.example")
    expected = ["192.168.1.5", "172.17.0.1", "10.0.0.2", "127.0.0.1", "desk.local", "localhost"]
    assert own_names.own_names("0.0.0.0") == expected
