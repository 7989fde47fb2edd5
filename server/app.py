"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.requests import HTTPConnection

from contextcodec.server.admission.auth import bearer
from contextcodec.server.admission.handshake import Admission
from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.server.admission.load import LIMIT
from contextcodec.server.monitoring.dashboard.routes import add_status_routes
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.page import add_page
from contextcodec.server.rooms import replicas
from contextcodec.server.rooms.participant import Rooms
from contextcodec.server.sessions.scheduler import Scheduler
from contextcodec.server.sessions.sessions import Sessions
from contextcodec.server.settings import Settings
from contextcodec.server.transport.ports import DatagramPorts
from contextcodec.server.transport.websocket import WebSocket
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.protocol import Mode


def create_app(settings: Settings, port: int, on_start: Callable[[], None]) -> FastAPI:
    """`port` is the one that it listens on. Its `state.drain` is awaited before a graceful exit."""
    bundle = find_bundle(settings.model)
    monitor = Monitor(bundle.manifest.id, settings.max_sessions)
    scheduler = Scheduler(bundle, settings.max_sessions, monitor)
    admission, load = Admission(settings, bundle.manifest, monitor), scheduler.load
    sessions = Sessions(settings, scheduler, admission, monitor)
    ports = DatagramPorts(settings, settings.udp_port or port, monitor.drop)
    rooms = Rooms(settings, scheduler.layout, load, admission, monitor, ports)
    monitor.room_count = lambda: len(rooms.open)
    monitor.session_limit = lambda: min(
        monitor.sessions_open() + max(int(load.capacity - load.booked), 0), settings.max_sessions
    )
    monitor.load = lambda: max(
        load.share / LIMIT, monitor.sessions_open() / settings.max_sessions, rooms.callers / settings.max_callers
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        on_start()
        await ports.start()
        monitor.vital_tasks = [asyncio.create_task(job) for job in (scheduler.run(), monitor.run(status.update))]
        yield
        rooms.close()
        ports.close()
        for task in monitor.vital_tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def state() -> str:
        if admission.drain.begun:
            return "draining"
        return "warming up" if not scheduler.warm else "full" if scheduler.full else "ready"

    async def serve(request: HTTPConnection, mode: Mode | None = None) -> None:
        socket = WebSocket.of(request)
        if admission.drain.begun:
            # A status, unlike a close code, tells a proxy to try another replica.
            socket.refuse(503, "draining\n", {"Retry-After": "1"})
        else:
            await (sessions.serve(socket, mode) if mode else rooms.serve(socket, request.path_params["route"]))

    async def receive_claims(request: Request) -> Response:
        if not rooms.replicas.accepts(bearer(request.headers)):
            return Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        rooms.replicas.receive(await request.body())
        return Response(status_code=204)

    app = FastAPI(title="contextcodec", lifespan=lifespan, openapi_url=None)
    app.state.handshake_limiter, app.state.drain = HandshakeLimiter(load), admission.drain.run
    status = add_status_routes(app, monitor, admission.auth, state, has_rooms=True)
    for mode in Mode:
        app.router.add_websocket_route(f"/v1/{mode}", partial(serve, mode=mode))
    app.router.add_websocket_route("/v1/rooms/{route}", serve)
    app.add_route(replicas.PATH, receive_claims, ["POST"])
    add_page(app, bundle)
    return app
