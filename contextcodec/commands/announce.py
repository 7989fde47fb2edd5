"""What `serve` and `link` tell the person who ran them."""

import io
import os
import sys
import textwrap
import time
from contextlib import suppress

import segno

from contextcodec.server.settings import Settings
from contextcodec.server.transport.tls import OwnCertificates, Tls
from contextcodec.server.trust_page import STEPS
from contextcodec.streaming.addresses import is_loopback

_WHITE_ON_BLACK, _PLAIN = "\x1b[97;40m", "\x1b[0m"


def announce(url: str, port: int, tls: Tls | None, settings: Settings, own_token: str) -> None:
    """The token stays out of the log, and out of the output of a container or a service, which is kept with it."""
    page = _address("https", tls.names[0], port) if tls else url.replace("ws", "http", 1)
    pin = f"pin={tls.pin}" if tls and tls.pin else ""
    note = "clients need the token that `contextcodec token` prints" if settings.require_token else "with no token"
    _say(f"Listening on {url} ({note})")
    _say(f"The call page is at {page}/, and the dashboard at {page}/dashboard")
    if tls:
        _say(f"`contextcodec link {page}` prints an invite for guests")
    if pin:
        _say(f"Terminals and gateways reach it as {page}/#{pin}")
    if isinstance(tls, OwnCertificates):
        _explain_root(tls, port)
    service = not is_loopback(settings.host) or "JOURNAL_STREAM" in os.environ  # systemd.exec(5)
    if settings.require_token and sys.stdout and (sys.stdout.isatty() or not service):
        # Browsers offer the microphone on loopback, and not on the address that stands for all interfaces.
        page = page.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        link = f"{page}/#token={own_token}{pin and f'&{pin}'}"
        print(f"\nThese links hold the token, so keep them to yourself:\n  {link}")
        print(f"  {page}/dashboard#token={own_token}\n", flush=True)
        if tls and sys.stdout.isatty():
            print("Scan this to start a call. It holds the token too.")
            show_code(link)


def _explain_root(tls: OwnCertificates, port: int) -> None:
    authority, page = tls.authority(tls.names[0], time.time()), _address("http", tls.names[0], port)
    if others := [name for name in tls.names[1:] if not is_loopback(name)]:
        _say(f"This machine is also {', '.join(others)}")
    _say(f"\nA browser must first install this server's certificate, from {page}/")
    if sys.stdout and sys.stdout.isatty():
        show_code(f"{page}/")
        for device, step in STEPS.items():
            print(textwrap.fill(f"{device}: {step}", 80, initial_indent="  ", subsequent_indent="    "), flush=True)
    half = len(authority.fingerprint) // 2
    _say(f'It is called "{authority.title}", and its SHA-256 fingerprint is')
    _say(f"  {authority.fingerprint[:half]}\n {authority.fingerprint[half:]}")


def show_code(link: str) -> None:
    """A QR code, in colours of its own, since some cameras cannot read one that a light theme has inverted."""
    with suppress(UnicodeEncodeError):  # The terminal has no block characters.
        drawing = io.StringIO()
        segno.make_qr(link, error="L").terminal(drawing, border=2, compact=True)
        print("\n".join(f"  {_WHITE_ON_BLACK}{row}{_PLAIN}" for row in drawing.getvalue().splitlines()), flush=True)


def _address(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
