"""What an HTTPS server answers to plain HTTP. A phone that does not trust it yet can fetch the root in no other way."""

import html
import time

from cryptography.hazmat.primitives.serialization import Encoding
from starlette.datastructures import URL
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from contextcodec.server.rooms import replicas
from contextcodec.server.transport.authority import Authority
from contextcodec.server.transport.tls import OwnCertificates, Tls
from contextcodec.server.transport.websocket import WebSocket

ROOT_PATH = "/root.crt"
STEPS = {
    "iPhone, iPad": "Download it in Safari. Open Settings > Profile Downloaded > Install. Then turn it on in "
    "Settings > General > About > Certificate Trust Settings.",
    "Android": "Download it. Search Settings for CA certificate, choose Install anyway, and pick the file.",
    "Chrome on a computer": "Import it at chrome://certificate-manager, as a trusted certificate.",
    "Firefox": "Import it in Settings > Privacy & Security > View Certificates > Authorities, for websites.",
}
_PLAIN_PATHS = ("/healthz", "/readyz", replicas.PATH)
"""For probes and replicas, which reach a server by an address that no certificate has."""
_HEADERS = {"Cache-Control": "no-store", "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'"}


def plain_app(app: ASGIApp, tls: Tls) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        if scope["type"] == "websocket":
            WebSocket.of(request).refuse(400, "this port speaks HTTPS: use wss://\n")
        elif scope["path"] in _PLAIN_PATHS:
            await app(scope, receive, send)
        else:
            await _response(request, tls)(scope, receive, send)

    return answer


def _response(request: HTTPConnection, tls: Tls) -> Response:
    secure, path = _secure_url(request), request.scope["path"]
    if not isinstance(tls, OwnCertificates) or path not in ("/", ROOT_PATH):
        return RedirectResponse(secure, headers=_HEADERS)
    authority = tls.authority(request.scope["server"][0], time.time())
    if path == ROOT_PATH:  # Safari offers to install this type.
        return Response(authority.root.public_bytes(Encoding.PEM), 200, _HEADERS, "application/x-x509-ca-cert")
    return HTMLResponse(_page(authority, secure), headers=_HEADERS)


def _secure_url(request: HTTPConnection) -> str:
    try:
        return str(request.url.replace(scheme="https"))
    except ValueError:  # An older Starlette believes any Host header.
        return str(URL(scope={**request.scope, "headers": []}).replace(scheme="https"))


def _page(authority: Authority, secure: str) -> str:
    steps = "".join(f"<p><b>{device}.</b> {html.escape(step)}</p>" for device, step in STEPS.items())
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>Trust this call server</title>
<h1>Trust this call server</h1>
<p>A browser gives the microphone only to a server that it trusts. Do this once on each device.</p>
<h2>1. <a href="{ROOT_PATH}">Download the certificate</a></h2>
<p>It is called <b>{html.escape(authority.title)}</b>, and vouches only for {html.escape(", ".join(authority.names))}.
<p>Others on this network could have changed this page. Ask whoever runs the server for the SHA-256 fingerprint that it
printed, and compare that with the one in your device's details of the certificate.</p>
<h2>2. Install it</h2>
{steps}
<h2>3. Open the link that you were given</h2>
<p>It starts with <a href="{html.escape(secure)}">{html.escape(secure)}</a></p>
"""
