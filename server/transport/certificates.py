"""The self-made certificates of WebTransport, which a page trusts by their hashes."""

from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

DAY_S = 86400
TERM_S = 11 * DAY_S
"""How long each one serves. It is valid a day longer at each end, for wrong clocks; browsers allow 14 days in all."""


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


class Certificates:
    """The next certificate is made a term ahead, so that the hashes given out now hold for at least a term."""

    def __init__(self, now: float) -> None:
        """Times are Unix times."""
        self._start = now
        self._terms: dict[int, Identity] = {}

    def current(self, now: float) -> Identity:
        return self._current_and_next(now)[0]

    def hashes(self, now: float) -> list[bytes]:
        return [identity.certificate.fingerprint(SHA256()) for identity in self._current_and_next(now)]

    def _current_and_next(self, now: float) -> list[Identity]:
        term = int((now - self._start + DAY_S / 2) // TERM_S)  # A clock that steps back a little changes nothing.
        self._terms = {n: self._terms.get(n) or _make(self._start - DAY_S / 2 + n * TERM_S) for n in (term, term + 1)}
        return list(self._terms.values())


def new_key() -> ec.EllipticCurvePrivateKey:
    """P-256: the smallest kind that every browser takes."""
    return ec.generate_private_key(ec.SECP256R1())


def common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _make(start: float) -> Identity:
    key, name = new_key(), common_name("contextcodec")
    builder = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(start - DAY_S, UTC))
        .not_valid_after(datetime.fromtimestamp(start + TERM_S + DAY_S, UTC))
        # Chromium refuses a certificate without one, though it does not compare it with the host.
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("contextcodec")]), critical=False)
    )
    return Identity(builder.sign(key, SHA256()), key)
