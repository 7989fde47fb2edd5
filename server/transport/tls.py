"""The certificates of `serve --https`: from the operator's files, or made and kept here."""

import shutil
import ssl
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from contextcodec.client.trust import pin_of
from contextcodec.server.admission.auth import keep_private
from contextcodec.server.monitoring.logs import logger
from contextcodec.server.settings import Https
from contextcodec.server.transport.authority import TERMS, Authority, make_authority, names_in
from contextcodec.server.transport.certificates import new_key
from contextcodec.server.transport.own_names import own_names
from contextcodec.streaming.errors import CodecError

_PEM = serialization.Encoding.PEM
MOST_ROOTS = 32


def _context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would ask the terminal.
    context.num_tickets = 0  # Sending them costs a thin link about what resuming would save.
    return context


class GivenCertificate:
    """The files are read again when they change, so a renewal needs no restart."""

    def __init__(self, certificate: Path, key: Path | None, names: tuple[str, ...], host: str) -> None:
        self._files = certificate, key
        try:
            self._stamp = self._changed_at()
            leaf = x509.load_pem_x509_certificate(certificate.read_bytes())
            self._context = _context(certificate, key)
        except (ValueError, ssl.SSLError) as error:
            files = f"{certificate} and {key}" if key else f"{certificate}, with no --key,"
            raise CodecError(f"{files} must hold a certificate and its key, in PEM form with no password") from error
        if leaf.not_valid_after_utc.timestamp() < time.time():
            raise CodecError(f"the certificate in {certificate} expired on {leaf.not_valid_after_utc:%Y-%m-%d}")
        exact = [name for name in names_in(leaf) if "*" not in name]
        self.names = [*names, *exact] or own_names(host)
        # A public certificate needs no pin, and its key may change at each renewal.
        self.pin = None if _is_public(self._context) else pin_of(leaf)

    def context(self, _address: str, _now: float) -> ssl.SSLContext:
        try:
            if (stamp := self._changed_at()) != self._stamp:
                self._stamp = stamp
                self._context = _context(*self._files)
        except OSError as error:
            logger.warning("the certificate's files cannot be read again", extra={"fields": {"error": str(error)}})
        return self._context

    def _changed_at(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in self._files if file]


def _is_public(context: ssl.SSLContext) -> bool:
    """By a handshake in memory, with Mozilla's roots. What this machine alone trusts is of no use to a guest."""
    guest, up, down = ssl.create_default_context(cafile=certifi.where()), ssl.MemoryBIO(), ssl.MemoryBIO()
    guest.check_hostname = False
    client, server = guest.wrap_bio(down, up), context.wrap_bio(up, down, server_side=True)
    with suppress(ssl.SSLError):
        for end in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        return bool(client.getpeercert())
    return False


class OwnCertificates:
    """A root cannot sign for an address that came after it, so a new address gets a new root.

    Each connection is answered under the oldest root that has its address. So phones that trust the server at one
    address are not troubled by its gaining another, or by its leaving and coming back. The server's own key, and with
    it the pin, never changes.
    """

    def __init__(self, folder: Path, names: tuple[str, ...], host: str, now: float) -> None:
        self._folder, self._given, self._host, self._key_file = folder, names, host, folder / "key.pem"
        self._contexts: dict[Path, ssl.SSLContext] = {}
        try:
            self._key = self._load_key()
            self._kept = self._load_roots()
            self.names = self._names()
            self.pin: str | None = pin_of(self._choose(self.names[0], now)[1].leaves[0])
        except OSError as error:
            raise CodecError(f"cannot keep a certificate in {folder} ({error.strerror}): give --certificate") from error

    def authority(self, address: str, now: float) -> Authority:
        """For a connection to this address of the machine's."""
        return self._choose(address, now)[1]

    def context(self, address: str, now: float) -> ssl.SSLContext:
        place, authority = self._choose(address, now)
        if (file := place / f"{authority.term(now)}.pem") not in self._contexts:
            self._contexts[file] = _context(file, self._key_file)
        return self._contexts[file]

    def _names(self) -> list[str]:
        return list(dict.fromkeys([*self._given, *own_names(self._host)]))

    def _choose(self, address: str, now: float) -> tuple[Path, Authority]:
        usable = [
            (place, authority)
            for place, authority in self._kept.items()
            if authority.term(now) is not None and set(self._given) <= set(authority.names)
        ]
        if found := next((each for each in usable if address in each[1].names), None):
            return found
        names = self._names()
        if usable and address not in names:  # Such as 127.0.0.2, which no new root would have either.
            return usable[0]
        try:
            return self._add(make_authority(self._key, names, now))
        except OSError as error:
            if not usable:
                raise
            logger.warning("cannot keep a new root", extra={"fields": {"error": str(error)}})
            return usable[0]  # The pin holds, at least.

    def _add(self, authority: Authority) -> tuple[Path, Authority]:
        draft = Path(tempfile.mkdtemp(prefix=".", dir=self._folder))
        for name, certificate in (("root", authority.root), *enumerate(authority.leaves)):
            (draft / f"{name}.pem").write_bytes(certificate.public_bytes(_PEM))
        number = max((int(place.name[:6]) for place in self._places()), default=0) + 1
        place = draft.rename(self._folder / f"{number:06}-{draft.name[1:]}")
        if self._kept:
            fields = {"for": authority.names, "fingerprint": authority.fingerprint}
            logger.warning("made a new root, which browsers must install", extra={"fields": fields})
        self._kept[place] = authority
        for old in list(self._kept)[:-MOST_ROOTS]:
            del self._kept[old]
            shutil.rmtree(old, ignore_errors=True)
        return place, authority

    def _places(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 6 + "-*"))

    def _load_roots(self) -> dict[Path, Authority]:
        kept = {}
        for place in self._places():
            with suppress(OSError, ValueError):  # One that is damaged is as good as gone.
                files = [place / f"{name}.pem" for name in ("root", *range(TERMS))]
                root, *leaves = (x509.load_pem_x509_certificate(file.read_bytes()) for file in files)
                if leaves[0].public_key() == self._key:
                    kept[place] = Authority(root, leaves)
        return kept

    def _load_key(self) -> ec.EllipticCurvePublicKey:
        if not self._key_file.exists():
            pem = new_key().private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            keep_private(self._key_file, pem)
        with suppress(ValueError, TypeError):
            key = serialization.load_pem_private_key(self._key_file.read_bytes(), None)
            if isinstance(key, ec.EllipticCurvePrivateKey):
                return key.public_key()
        raise CodecError(f"{self._key_file} is damaged: delete it, and give out the new links and the new root")


Tls = GivenCertificate | OwnCertificates


def load_tls(https: Https, host: str) -> Tls:
    if https.certificate:
        return GivenCertificate(https.certificate, https.key, https.names, host)
    return OwnCertificates(https.folder, https.names, host, time.time())
