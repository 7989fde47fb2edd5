"""Which server a client believes: the one whose key a link pins, or else one that an authority vouches for."""

import hashlib
import ssl

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from websockets.exceptions import InvalidMessage, InvalidStatus

_PIN_DIGITS = 32
_UNKNOWN_ISSUER = (
    "its certificate is signed by nobody that this machine trusts. Use the whole link that `contextcodec serve --https`"
    " or `contextcodec link` printed, which ends in pin=, or name the issuer's certificate in SSL_CERT_FILE"
)
_WRONG_NAME = "its certificate is for another name or address. Use the one that the certificate was made for"
_REFUSALS = {  # By OpenSSL's X509_V_ERR codes.
    9: "its certificate is not valid yet. Check this machine's clock, and the server's",
    10: "its certificate has expired. The server needs a new one, unless this machine's clock is wrong",
    **dict.fromkeys((2, 18, 19, 20, 21), _UNKNOWN_ISSUER),
    **dict.fromkeys((62, 64), _WRONG_NAME),
}
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class PinError(ssl.SSLError):
    pass


def pin_of(certificate: x509.Certificate) -> str:
    """It names the key, so it outlasts a renewal and a change of address."""
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).hexdigest()[:_PIN_DIGITS]


def pinned(pin: str) -> ssl.SSLContext:
    """The check is part of the handshake, so another server is sent nothing."""

    def check(certificate: bytes | None) -> None:
        if not certificate or pin_of(x509.load_der_x509_certificate(certificate)) != pin:
            raise PinError

    class ForAsyncio(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            check(self.getpeercert(binary_form=True))

    class ForSockets(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            check(self.getpeercert(binary_form=True))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.sslobject_class, context.sslsocket_class = ForAsyncio, ForSockets
    return context


def explain(error: Exception, *, secure: bool) -> str:
    """Why a connection could not be opened, and what to do about it."""
    if isinstance(error, PinError):
        return "its key is not the one that the link pins. It is another server, or has a new key: ask for a new link"
    if isinstance(error, ssl.SSLCertVerificationError):
        return _REFUSALS.get(error.verify_code, f"its certificate was refused ({error.verify_message})")
    if isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
        return "that port does not speak TLS. Start the address with http:// or ws://, or serve with --https"
    if isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or ""):
        return f"it refused the TLS handshake, as when it has no certificate for this name or address ({error.reason})"
    if isinstance(error, InvalidMessage) and not secure:  # Caddy's answer is in HTTP/1.0, and others give none.
        return "it gave no valid answer. If that port speaks TLS, start the address with https:// or wss://"
    # Our server and nginx answer so.
    if isinstance(error, InvalidStatus) and error.response.status_code == 400 and b"HTTPS" in error.response.body:
        return "that port speaks TLS. Start the address with https:// or wss://"
    return str(error) or "no answer"
