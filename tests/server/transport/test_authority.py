"""The root that people install, before two real verifiers: OpenSSL's and Chromium's."""

import http.server
import os
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.hashes import SHA256
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.server.transport import tls
from contextcodec.server.transport.authority import TERM_S, TERMS, general_name, make_authority
from contextcodec.server.transport.certificates import common_name, new_key
from tests.support import names_in, needs

PEM, NOW = serialization.Encoding.PEM, time.time()
KEY, ROOT_KEY = new_key(), new_key()
AUTHORITY = make_authority(KEY.public_key(), ["127.0.0.1", "desk.local"], NOW, ROOT_KEY)
"""As if the root's key had been stolen before it was thrown away."""


def forge(name, issuer=AUTHORITY.root, signer=ROOT_KEY, key=KEY, ca=False):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer.subject, common_name(f"for {name}"), key.public_key(), 7)
        .not_valid_before(now - timedelta(1))
        .not_valid_after(now + timedelta(1))
        .add_extension(x509.BasicConstraints(ca, None), critical=True)
        .add_extension(x509.SubjectAlternativeName([general_name(name)]), critical=False)
        .sign(signer, SHA256())
    )


def below(issuer, signer):
    return [forge("127.0.0.1", issuer, signer), issuer]


def write(path, *certificates):
    path.write_bytes(b"".join(certificate.public_bytes(PEM) for certificate in certificates))
    return path


def write_key(path, key=KEY):
    path.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return path


def openssl(folder, chain, *options, root=AUTHORITY.root):
    files = ["-CAfile", write(folder / "root", root), "-untrusted", write(folder / "chain", *chain), folder / "chain"]
    result = subprocess.run(["openssl", "verify", *options, *files], capture_output=True, text=True, check=False)
    return "accepted" if result.returncode == 0 else result.stderr


@needs("openssl")
def test_openssl_takes_the_server_and_nothing_else_under_its_root(tmp_path):
    strict, middle = ["-x509_strict", "-purpose", "sslserver", "-verify_ip", "127.0.0.1"], new_key()
    assert openssl(tmp_path, AUTHORITY.leaves[:1], *strict) == openssl(tmp_path, [forge("desk.local")]) == "accepted"
    for name in ("bank.example", "local", "127.0.0.2", "::1"):
        assert "permitted subtree violation" in openssl(tmp_path, [forge(name)])
    assert "invalid CA" in openssl(tmp_path, below(AUTHORITY.leaves[0], KEY))
    assert "path length" in openssl(tmp_path, below(forge("desk.local", key=middle, ca=True), middle))
    for purpose in ("smimesign", "sslclient"):
        assert "purpose" in openssl(tmp_path, [forge("desk.local")], "-purpose", purpose)


@needs("openssl")
@pytest.mark.parametrize(("own", "other"), [("192.168.1.5", "bank.example"), ("desk.local", "192.168.1.1")])
def test_a_kind_of_name_that_the_server_lacks_is_not_left_free(own, other, tmp_path):
    root = make_authority(KEY.public_key(), [own], NOW, ROOT_KEY).root
    assert "permitted subtree violation" in openssl(tmp_path, [forge(other, root)], root=root)


class _Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\nhello from the server")


@contextmanager
def site(folder, chain):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(write(folder / "chain", *chain), write_key(folder / "key"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@needs("certutil")
@needs("chromium")
def test_chromium_takes_the_server_and_nothing_else_under_its_root(tmp_path):
    (store := tmp_path / ".pki" / "nssdb").mkdir(parents=True)
    root = write(tmp_path / "root", AUTHORITY.root)
    subprocess.run(["certutil", "-d", f"sql:{store}", "-A", "-n", "root", "-t", "C,,", "-i", root], check=True)

    def opens(name, chain):
        flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking", "--dump-dom"]
        flags.append(f"--host-resolver-rules=MAP {name} 127.0.0.1, MAP * ~NOTFOUND")
        with site(tmp_path, chain) as port:
            command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", f"https://{name}:{port}/"]
            shown = subprocess.run(command, env=os.environ | {"HOME": str(tmp_path)}, capture_output=True, check=False)
        assert b"hello from the server" in shown.stdout or b"ERR_CERT_" in shown.stdout + shown.stderr
        return b"hello from the server" in shown.stdout

    assert opens("127.0.0.1", AUTHORITY.leaves[:1])
    assert opens("desk.local", [forge("desk.local")])
    assert not opens("bank.example", [forge("bank.example")])
    assert not opens("127.0.0.2", [forge("127.0.0.2")])
    assert not opens("127.0.0.1", below(AUTHORITY.leaves[0], KEY))


@given(st.floats(0, TERMS * TERM_S - 86401))
def test_for_ten_years_there_is_a_certificate_that_apple_allows_with_a_day_to_spare(later_s):
    leaf, now = AUTHORITY.leaves[AUTHORITY.term(NOW + later_s)], datetime.fromtimestamp(NOW + later_s, UTC)
    assert leaf.not_valid_before_utc + timedelta(1) <= now <= leaf.not_valid_after_utc - timedelta(1)
    assert leaf.not_valid_after_utc <= AUTHORITY.root.not_valid_after_utc
    assert leaf.not_valid_after_utc - leaf.not_valid_before_utc < timedelta(398)
    assert list(leaf.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value) == [x509.OID_SERVER_AUTH]
    assert len(leaf.public_bytes(serialization.Encoding.DER)) < 550


@pytest.fixture
def machine(monkeypatch):
    names = ["192.168.1.5", "127.0.0.1"]
    monkeypatch.setattr(tls, "own_names", lambda _: names)
    return names


def test_the_only_key_that_is_kept_is_the_servers_own(machine, tmp_path):
    authority = tls.OwnCertificates(tmp_path, (), "0.0.0.0", NOW).authority(machine[0], NOW)
    assert [name for name in names_in(tmp_path) if b"PRIVATE" in (tmp_path / name).read_bytes()] == ["key.pem"]
    kept = serialization.load_pem_private_key((tmp_path / "key.pem").read_bytes(), None).public_key()
    assert authority.root.public_key() != kept == authority.leaves[0].public_key()
    assert (tmp_path / "key.pem").stat().st_mode & 0o077 == 0


def test_a_root_outlasts_restarts_renewals_and_other_addresses_and_the_pin_outlasts_roots(machine, tmp_path):
    first = tls.OwnCertificates(tmp_path, (), "0.0.0.0", NOW)
    home = first.authority("192.168.1.5", NOW)
    assert first.context("192.168.1.5", NOW) is not first.context("192.168.1.5", NOW + TERM_S)
    assert first.authority("127.0.0.2", NOW) == first.authority("192.168.1.5", NOW + 9 * TERM_S) == home
    machine[0] = "10.0.0.9"
    away = first.authority("10.0.0.9", NOW)
    assert away.names == ["10.0.0.9", "127.0.0.1"]
    again = tls.OwnCertificates(tmp_path, (), "0.0.0.0", NOW)
    assert [again.authority(address, NOW) for address in ("192.168.1.5", "10.0.0.9")] == [home, away]
    named = tls.OwnCertificates(tmp_path, ("calls.example",), "0.0.0.0", NOW)
    assert "calls.example" in named.authority("10.0.0.9", NOW).names
    assert again.authority("10.0.0.9", NOW + TERMS * TERM_S) != away
    assert first.pin == again.pin == named.pin
    (tmp_path / "key.pem").unlink()
    assert tls.OwnCertificates(tmp_path, (), "0.0.0.0", NOW).pin != first.pin


def test_the_roots_that_are_kept_are_bounded(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(tls, "MOST_ROOTS", 2)
    for number in range(4):
        machine[0] = f"10.0.0.{number}"
        tls.OwnCertificates(tmp_path, (), "0.0.0.0", NOW)
    assert len(list(tmp_path.glob("*/root.pem"))) == 2
