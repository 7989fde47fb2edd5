"""A root for people to install, which can sign for nothing but one server.

Its key signs all of the server's certificates at once, for ten years ahead, and is then thrown away. Its name
constraints say as much to whoever inspects it, and would hold even if the key had been kept.
"""

import ipaddress
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.x509.oid import ExtendedKeyUsageOID

from contextcodec.server.transport.certificates import DAY_S, common_name, new_key

TERMS, TERM_S = 10, 365 * DAY_S
_EARLY_S, _LATE_S = 2 * DAY_S, 30 * DAY_S
"""For wrong clocks. That is 397 days in all: Apple allows a private root's certificates 825, and a public one's 398."""
_SERVERS_ONLY = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])


@dataclass(frozen=True)
class Authority:
    root: x509.Certificate
    leaves: Sequence[x509.Certificate]
    """One for each term, all with the same key and names."""

    @property
    def names(self) -> list[str]:
        return names_in(self.leaves[0])

    @property
    def title(self) -> str:
        """What a phone calls the root."""
        return str(self.root.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value)

    @property
    def fingerprint(self) -> str:
        return self.root.fingerprint(SHA256()).hex(" ").upper()

    def term(self, now: float) -> int | None:
        """Which leaf serves at this Unix time, if any."""
        term = int((now - self.root.not_valid_before_utc.timestamp() - _EARLY_S / 2) // TERM_S)
        return term if 0 <= term < len(self.leaves) else None


def names_in(certificate: x509.Certificate) -> list[str]:
    found = [each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
    return [str(name.value) for names in found for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def general_name(name: str) -> x509.DNSName | x509.IPAddress:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def make_authority(
    server: ec.EllipticCurvePublicKey, names: Sequence[str], now: float, key: ec.EllipticCurvePrivateKey | None = None
) -> Authority:
    """`key` is the root's. Given none, it exists only during this call."""
    key, alternatives = key or new_key(), [general_name(name) for name in names]
    issuer = common_name(f"contextcodec {names[0][:39]} {secrets.token_hex(2)}")

    def begin(subject: x509.Name, public: ec.EllipticCurvePublicKey, first: int, end: int) -> x509.CertificateBuilder:
        return (
            x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
            .not_valid_before(datetime.fromtimestamp(now + first * TERM_S - _EARLY_S, UTC))
            .not_valid_after(datetime.fromtimestamp(now + end * TERM_S + _LATE_S, UTC))
            .add_extension(_SERVERS_ONLY, critical=False)
        )

    root = (
        begin(issuer, key.public_key(), 0, TERMS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(_constraints(alternatives), critical=False)  # Or a verifier without them would refuse the root.
    )
    leaves = [
        begin(common_name("contextcodec server"), server, term, term + 1)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        for term in range(TERMS)
    ]
    return Authority(root.sign(key, SHA256()), [leaf.sign(key, SHA256()) for leaf in leaves])


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(not signs_certificates, False, False, False, False, signs_certificates, False, False, False)


def _constraints(names: Sequence[x509.DNSName | x509.IPAddress]) -> x509.NameConstraints:
    """A kind of name that is not listed would be free, so each list has an entry that leads nowhere."""
    hosts = [name for name in names if isinstance(name, x509.DNSName)] or [x509.DNSName("invalid")]
    addresses = [str(name.value) for name in names if isinstance(name, x509.IPAddress)] or ["0.0.0.0"]
    return x509.NameConstraints([*hosts, *(x509.IPAddress(ipaddress.ip_network(each)) for each in addresses)], None)
