"""The call page, with the runtime and the model that it runs.

Everything but the page itself lies under a hash of its content, so a browser keeps it for good. The runtime and the
model have hashes of their own: a new release of the page does not cost a caller their 14 MB again.
"""

import asyncio
import gzip
import hashlib
import json
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse

from contextcodec.streaming.codec.bundle import DECODER, ENCODER, TENSORS, Bundle, check_for_calls
from contextcodec.streaming.errors import CodecError

WEB = Path(__file__).parents[1] / "client" / "web"
_PAGE, _SERVICE_WORKER = WEB / "index.html", WEB / "service-worker.js"
_RUNTIME = WEB / "vendor" / "onnxruntime" / "ort-wasm-simd-threaded.wasm"
_SHELL = ("*.css", "*.svg", "audio/*.js", "core/*.js", "ui/*.js", "worker/*.js", "vendor/**/*.mjs")
_TYPES = {
    ".bin": "application/octet-stream",
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".onnx": "application/octet-stream",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
    ".wasm": "application/wasm",
}
_POLICY = (
    "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self'; connect-src 'self'; "
    "style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_WORKER = WEB / "worker" / "main.js"
_WORKER_POLICY = _POLICY.replace("connect-src 'self'", "connect-src 'self' https:")
"""For the worker alone, which has no document. Only a room can say at which host and port its WebTransport is."""
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "microphone=(self)",
    "Referrer-Policy": "no-referrer",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}
_FOR_GOOD, _ASK_FIRST = "public, max-age=31536000, immutable", "no-cache"
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_ZIP_LEVEL, _PIECE_BYTES = 6, 65536


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


class _File:
    """One response. It is compressed when first asked for, so a server that no browser visits spends nothing on it."""

    def __init__(self, source: Path | bytes, suffix: str, version: str, caching: str, policy: str = _POLICY) -> None:
        self._source, self._type = source, _TYPES[suffix]
        self._tag = f'"{version}"'
        self._headers = _HEADERS | {
            "ETag": f"W/{self._tag}",
            "Cache-Control": caching,
            "Content-Security-Policy": policy,
        }
        self._zipped: bytes | None = None
        self._zipping = asyncio.Lock()

    def _read(self) -> bytes:
        return self._source if isinstance(self._source, bytes) else self._source.read_bytes()

    async def answer(self, request: Request) -> Response:
        if self._tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=self._headers)
        if not _GZIP.search(request.headers.get("accept-encoding", "")):
            if isinstance(self._source, Path):
                return FileResponse(self._source, media_type=self._type, headers=self._headers)
            return Response(self._source, media_type=self._type, headers=self._headers)
        async with self._zipping:
            if self._zipped is None:
                # Half a second for the largest, which calls on the event loop cannot spare.
                self._zipped = await asyncio.to_thread(lambda: gzip.compress(self._read(), _ZIP_LEVEL, mtime=0))
        headers = self._headers | {"Content-Encoding": "gzip", "Content-Length": str(len(self._zipped))}
        return StreamingResponse(_pieces(self._zipped), media_type=self._type, headers=headers)


async def _pieces(body: bytes) -> AsyncIterator[bytes]:
    """Sent whole, a body would be copied into the send buffer of each slow client."""
    for start in range(0, len(body), _PIECE_BYTES):
        yield body[start : start + _PIECE_BYTES]


def _site(bundle: Bundle) -> dict[str, _File]:
    """Each file by its path. Paths are relative, so a proxy may put the page under any folder."""
    shell = {path: path.read_bytes() for pattern in _SHELL for path in sorted(WEB.glob(pattern))}
    version = _digest(shell.values())
    files = {
        f"assets/{version}/{path.relative_to(WEB).as_posix()}": _File(
            body, path.suffix, version, _FOR_GOOD, _WORKER_POLICY if path == _WORKER else _POLICY
        )
        for path, body in shell.items()
    }
    small, large = list(files), {}
    model = {"encoder": ENCODER, "decoder": DECODER, "tensors": TENSORS}
    for name, path in {"runtime": _RUNTIME, **{name: bundle.folder / file for name, file in model.items()}}.items():
        digest = _digest([path.read_bytes()])
        url = f"assets/{digest}/{path.name}"
        files[url] = _File(path, path.suffix, digest, _FOR_GOOD)
        large[name] = {"url": url, "bytes": path.stat().st_size, "digest": digest}
    blanks = {
        "{{assets}}": f"assets/{version}",
        # A manifest's text must not be able to close the script element that holds it.
        "{{codec}}": json.dumps({"manifest": asdict(bundle.manifest), "files": large}).replace("<", r"\u003c"),
        '"{{shell}}"': json.dumps(small),
    }
    for url, path in (("", _PAGE), (_SERVICE_WORKER.name, _SERVICE_WORKER)):
        text = path.read_text("utf-8")
        for blank, value in blanks.items():
            text = text.replace(blank, value)
        files[url] = _File(text.encode(), path.suffix, _digest([text.encode()]), _ASK_FIRST)
    return files


def add_page(app: FastAPI, bundle: Bundle) -> None:
    try:
        check_for_calls(bundle.manifest)
    except CodecError as error:
        files = {"": _File(f"There is no call page: {error}.\n".encode(), ".txt", bundle.manifest.id, _ASK_FIRST)}
    else:
        files = _site(bundle)

    async def serve(request: Request) -> Response:
        file = files.get(request.scope["path"].removeprefix("/"))
        return await file.answer(request) if file else PlainTextResponse("no such file\n", 404)

    for route in ("/", f"/{_SERVICE_WORKER.name}", "/assets/{path:path}"):
        app.add_route(route, serve)
