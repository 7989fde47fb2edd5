"""`/dashboard`, `/metrics`, `/healthz` and `/readyz`, for the server and the gateway alike."""

from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client.exposition import choose_encoder

from contextcodec.server.admission.auth import Auth, bearer
from contextcodec.server.monitoring.dashboard.status import Status
from contextcodec.server.monitoring.metrics import registry_of
from contextcodec.server.monitoring.monitor import Monitor

_WEB = Path(__file__).with_name("web")
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_CHALLENGE = _HEADERS | {"WWW-Authenticate": "Bearer"}
_REFUSAL = PlainTextResponse("the token is missing or wrong\n", 401, _CHALLENGE)


def add_status_routes(
    app: FastAPI, monitor: Monitor, auth: Auth, state: Callable[[], str], *, has_rooms: bool = False
) -> Status:
    """`monitor.run(status.update)` must be a task while they are served. `state` is the word on `/readyz`."""
    status = Status(monitor)
    registry = registry_of(monitor, lambda: len(status.troubles))
    page = (_WEB / "index.html").read_bytes()
    files = {path.name: (path.read_bytes(), _TYPES[path.suffix]) for path in _WEB.iterdir() if path.suffix in _TYPES}

    def admitted(request: Request) -> bool:
        return auth.admits(request.headers, bearer(request.headers))

    @app.get("/healthz")
    async def health() -> Response:
        if any(task.done() for task in monitor.vital_tasks):
            return PlainTextResponse("the engine or the monitor stopped\n", 503)
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readiness(request: Request) -> Response:
        # A proxy that took a full server out would send its rooms elsewhere.
        word, for_calls = state(), has_rooms and request.query_params.get("for") == "calls"
        return PlainTextResponse(f"{word}\n", 200 if word == "ready" or (for_calls and word == "full") else 503)

    @app.get("/metrics")
    async def scrape(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"Content-Type": content_type}) if admitted(request) else _REFUSAL

    @app.get("/dashboard")
    async def show(request: Request) -> Response:
        # The page holds no figures, and asks for the token itself. So it is the refusal's body too.
        code, headers = (200, _HEADERS) if admitted(request) else (401, _CHALLENGE)
        return Response(page, code, headers, "text/html")

    @app.get("/dashboard/data")
    async def data(request: Request, after: float = 0) -> Response:
        if not admitted(request):
            return _REFUSAL
        return JSONResponse(status.snapshot(after) | {"state": state()}, headers=_HEADERS)

    @app.get("/dashboard/{name}")
    async def file(name: str) -> Response:
        if name not in files:
            return PlainTextResponse("no such file\n", 404)
        return Response(files[name][0], headers=_HEADERS, media_type=files[name][1])

    return status
