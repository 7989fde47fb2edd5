"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import PlainTextResponse

from contextcodec.server.admission.auth import Auth
from contextcodec.server.admission.handshake import Door
from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.server.admission.load import LIMIT
from contextcodec.server.monitoring.dashboard.routes import Dashboard
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.page import add_page
from contextcodec.server.rooms import replicas
from contextcodec.server.rooms.participant import Calls
from contextcodec.server.sessions.scheduler import Scheduler
from contextcodec.server.sessions.sessions import Sessions
from contextcodec.server.settings import Settings
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.protocol import Mode


def create_app(settings: Settings) -> FastAPI:
    """Its `state.drain` is awaited before a graceful exit."""
    bundle, gate = find_bundle(settings.model), Auth(settings)
    monitor = Monitor(bundle.manifest.id, settings.max_sessions)
    scheduler = Scheduler(bundle, settings.max_sessions, monitor)
    door = Door(settings, bundle.manifest, gate, monitor)
    sessions = Sessions(settings, scheduler, door, monitor)
    calls = Calls(settings, scheduler.layout, scheduler.load, door, monitor)
    load = scheduler.load
    tasks: list[asyncio.Task[None]] = []
    monitor.session_limit = lambda: min(
        len(sessions.open) + max(int(load.capacity - load.booked), 0), settings.max_sessions
    )
    monitor.load = lambda: max(
        load.share / LIMIT, len(sessions.open) / settings.max_sessions, calls.callers / settings.max_callers
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks.extend([asyncio.create_task(scheduler.run()), asyncio.create_task(dashboard.run())])
        yield
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def state() -> str:
        if door.draining:
            return "draining"
        return "warming up" if not scheduler.warm else "full" if scheduler.full else "ready"

    app = FastAPI(title="contextcodec", lifespan=lifespan, openapi_url=None)
    app.state.handshake_limiter = HandshakeLimiter(scheduler.load)
    app.state.drain = door.drain
    dashboard = Dashboard(app, monitor, gate, state)

    @app.get("/healthz")
    async def health() -> Response:
        stopped = any(task.done() for task in tasks)
        return PlainTextResponse("the engine or the monitor stopped\n", 503) if stopped else PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readiness(request: Request) -> Response:
        # A proxy that took a full server out would send its rooms elsewhere.
        word, for_calls = state(), request.query_params.get("for") == "calls"
        return PlainTextResponse(f"{word}\n", 200 if word == "ready" or (for_calls and word == "full") else 503)

    def add_socket(path: str, serve: Callable[[WebSocket], Awaitable[None]]) -> None:
        async def endpoint(socket: WebSocket) -> None:
            if door.draining:
                # A status, unlike a close code, tells a proxy to try another replica.
                await socket.send_denial_response(PlainTextResponse("draining\n", 503, {"Retry-After": "1"}))
            else:
                await serve(socket)

        app.add_api_websocket_route(path, endpoint)

    for mode in Mode:
        add_socket(f"/v1/{mode}", partial(sessions.serve, mode=mode))
    add_socket("/v1/rooms/{route}", lambda socket: calls.serve(socket, socket.path_params["route"]))
    app.add_route(replicas.PATH, door.peers.receive, ["POST"])
    add_page(app, bundle)
    return app
