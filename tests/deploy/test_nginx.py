"""The guide's nginx block, in a real nginx."""

import http.client
from contextlib import closing

import pytest
from websockets.asyncio.client import connect

from contextcodec.client import SessionError
from contextcodec.client.trust import pinned
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.protocol import VERSION, Hello, parse, serialise
from tests.deploy.callers import caller, eventually, meeting
from tests.deploy.programs import Nginx, Replica
from tests.support import TOKEN, exchange, metric, needs

pytestmark = needs("nginx")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    with Replica(folder) as replica, Nginx(folder, replica) as nginx:
        yield nginx, replica


async def test_callers_meet_through_it_and_speak_in_datagrams(site):
    nginx, replica = site
    link = parse_invite(f"{nginx.url}/#token={TOKEN}&pin={nginx.pin}")
    async with caller(link, "One") as one, caller(link, "Two") as two:
        await meeting(one, two)
        await eventually(lambda: metric(replica.url, "legs", carrier="srtp") == 2)


async def test_a_pages_origin_passes_and_a_forged_address_does_not(site):
    nginx, replica = site
    url, forged = f"{nginx.url.replace('https', 'wss')}/v1/loopback", {"X-Forwarded-For": "192.0.2.9"}
    async with connect(url, ssl=pinned(nginx.pin), origin=nginx.url, additional_headers=forged, proxy=None) as socket:
        await socket.send(serialise(Hello(VERSION, token=TOKEN), ()))
        assert parse(await socket.recv(), ()).version == VERSION
    await eventually(lambda: [line for line in replica.calls_logged() if line["mode"] == "loopback"])
    assert {line["client"] for line in replica.calls_logged()} == {"127.0.0.1"}


async def test_it_serves_the_page_hides_the_claims_and_plain_http_is_explained(site):
    nginx, _ = site
    context = pinned(nginx.pin)
    for path, status in (("/", 200), ("/metrics", 401), ("/v1/claims", 404)):
        with closing(http.client.HTTPSConnection(nginx.url.removeprefix("https://"), context=context)) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == status
    with pytest.raises(SessionError, match="that port speaks TLS"):
        await exchange(nginx.url.replace("https", "ws"), "loopback", [])
