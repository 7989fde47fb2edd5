"""The gateway serves the same probes as the server."""

import asyncio

import pytest

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.status import status_pages
from contextcodec.server.monitoring.monitor import Monitor
from tests.deploy.programs import free_address
from tests.support import SECRET, http_get


@pytest.mark.parametrize(("state", "status"), [("ready", 200), ("full", 503)])
async def test_a_full_gateway_is_healthy_but_not_ready_even_for_calls(state, status):
    host, port = free_address().split(":")
    async with status_pages(Address(host, int(port)), SECRET, Monitor("model", 1), lambda: state):
        paths = ("/healthz", "/readyz", "/readyz?for=calls")
        answers = [await asyncio.to_thread(http_get, f"ws://{host}:{port}", path) for path in paths]
    assert answers == [(200, "ok\n"), *2 * [(status, f"{state}\n")]]
