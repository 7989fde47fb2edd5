"""The gateway's HTTP port: the dashboard, the metrics and the probes. It is apart from the trunk's, to stay private."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from fastapi import FastAPI

from contextcodec.gateway.addresses import Address
from contextcodec.server.admission.auth import Auth
from contextcodec.server.monitoring.dashboard.routes import add_status_routes
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.settings import Settings


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """They are the gateway's, which must hang up before it stops."""
        return nullcontext()


@asynccontextmanager
async def status_pages(
    address: Address, secret: str, monitor: Monitor, state: Callable[[], str]
) -> AsyncIterator[None]:
    app = FastAPI(title="contextcodec gateway", openapi_url=None)
    status = add_status_routes(app, monitor, Auth(Settings(secret, address.host)), state)
    options = uvicorn.Config(
        app, ws="none", lifespan="off", proxy_headers=False, server_header=False, log_config=None, log_level="warning"
    )
    server = _Server(options)
    with socket.create_server(address, family=socket.AF_INET6 if address.is_ipv6 else socket.AF_INET) as port:
        serving, folding = asyncio.create_task(server.serve([port])), asyncio.create_task(monitor.run(status.update))
        try:
            yield
        finally:
            folding.cancel()
            server.should_exit = server.force_exit = True
            await serving
