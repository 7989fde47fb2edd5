"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from contextcodec.server.access import Gate
from contextcodec.server.calls import Calls
from contextcodec.server.door import Door
from contextcodec.server.metrics import Metrics
from contextcodec.server.page import add_page
from contextcodec.server.scheduler import Scheduler
from contextcodec.server.sessions import Sessions
from contextcodec.server.settings import Settings
from contextcodec.streaming.bundle import find_bundle
from contextcodec.streaming.protocol import Mode


def create_app(settings: Settings) -> FastAPI:
    bundle, gate = find_bundle(settings.model), Gate(settings)
    metrics = Metrics(bundle.manifest.id, settings.max_sessions)
    scheduler = Scheduler(bundle, settings.max_sessions, metrics)
    door = Door(settings, bundle.manifest, gate, metrics)
    sessions = Sessions(settings, scheduler, door, metrics)
    calls = Calls(settings, scheduler.layout, scheduler.load, door, metrics)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.engine = engine = asyncio.create_task(scheduler.run())
        yield
        engine.cancel()
        with suppress(asyncio.CancelledError):
            await engine

    app = FastAPI(title="contextcodec", lifespan=lifespan, openapi_url=None)

    @app.get("/healthz")
    async def health() -> Response:
        return PlainTextResponse("the engine stopped\n", 503) if app.state.engine.done() else PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readiness() -> Response:
        if scheduler.full or not scheduler.warm:
            return PlainTextResponse("full\n" if scheduler.warm else "warming up\n", 503)
        return PlainTextResponse("ready\n")

    @app.get("/metrics")
    async def scrape(request: Request) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if not gate.admits(request, token if scheme.lower() == "bearer" else None):
            return PlainTextResponse("the token is missing or wrong\n", 401, {"WWW-Authenticate": "Bearer"})
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.registry), headers={"Content-Type": content_type})

    def endpoint(mode: Mode) -> Callable[[WebSocket], Awaitable[None]]:
        async def serve(socket: WebSocket) -> None:
            await sessions.serve(socket, mode)

        return serve

    for mode in Mode:
        app.add_api_websocket_route(f"/v1/{mode}", endpoint(mode))
    app.add_api_websocket_route("/v1/rooms/{route}", calls.serve)
    add_page(app, bundle)
    return app
