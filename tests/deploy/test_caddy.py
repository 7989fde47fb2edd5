"""Two replicas behind a real Caddy, over TLS. benchmarks/operations/restarts.py counts the audio that is lost."""

import asyncio
import signal
import socket
import ssl
import subprocess

import pytest

from contextcodec.client import Close, SessionError
from contextcodec.streaming.call.invite import parse_invite
from tests.deploy.callers import caller, eventually, meeting
from tests.deploy.programs import DEPLOY, Caddy, replicas
from tests.support import TOKEN, exchange, http_get, metric, needs, run_command

pytestmark = needs("caddy")


def callers_on(replica):
    return metric(replica.url, "sessions", mode="room")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    first, second = replicas(folder)
    with first, second, Caddy(folder, first, second) as caddy, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(caddy.certificate))
        yield caddy, first, second


async def test_a_room_stays_whole_as_its_replica_leaves_and_returns_and_caddy_reloads(site):
    caddy, *both = site
    link = parse_invite(run_command("link", caddy.url).stdout.decode())
    async with caller(link, "One") as one, caller(link, "Two") as two:
        await meeting(one, two)
        stand_in, home = sorted(both, key=callers_on)
        await eventually(lambda: metric(home.url, "legs", carrier="srtp") == 2)
        assert await asyncio.to_thread(home.stop, signal.SIGTERM) == 0
        assert [line["close"] for line in home.calls_logged()] == ["moved", "moved"]
        assert callers_on(stand_in) == 2
        await eventually(lambda: metric(stand_in.url, "legs", carrier="srtp") == 2)
        await meeting(one, two)

        await asyncio.to_thread(home.start)
        await asyncio.to_thread(caddy.reload)  # Which also makes it try the replica at once.
        await meeting(one, two)
        assert not stand_in.calls_logged()
        async with caller(link, "Three") as three:
            await meeting(one, two, three)
            await eventually(lambda: (callers_on(home), callers_on(stand_in)) == (3, 0))


async def test_through_the_proxy_everything_but_the_page_needs_the_token(site, speech):
    caddy, first, second = site
    with pytest.raises(SessionError) as refused:
        await exchange(caddy.url.replace("https", "wss"), "loopback", [speech])
    assert refused.value.code is Close.UNAUTHORISED
    audio, _ = await exchange(caddy.url.replace("https", "wss"), "loopback", [speech], token=TOKEN)
    assert len(audio) == len(speech)
    paths = ["/", "/readyz?for=calls", "/metrics", "/dashboard", "/replicas/2/dashboard/data", "/v1/claims"]
    assert [http_get(caddy.url, path, {})[0] for path in paths] == [200, 200, 401, 401, 401, 404]
    for number, replica in enumerate((first, second), 1):
        body = http_get(caddy.url, f"/replicas/{number}/dashboard/data", {"Authorization": f"Bearer {TOKEN}"})[1]
        assert replica.status()["instance"] in body


async def test_plain_http_to_the_proxy_is_explained(site):
    with pytest.raises(SessionError, match="that port speaks TLS"):
        await exchange(site[0].url.replace("https", "ws"), "loopback", [])


def test_an_address_will_do_as_the_domain_behind_nat(site, tmp_path):
    with Caddy(tmp_path, *site[1:], domain="127.0.0.2") as caddy:
        context = ssl.create_default_context(cafile=caddy.certificate)
        plain = socket.create_connection(("127.0.0.1", caddy.port), 30)
        with context.wrap_socket(plain, server_hostname="127.0.0.2") as secure:
            secure.sendall(b"GET /service-worker.js HTTP/1.1\r\nHost: 127.0.0.2\r\n\r\n")
            assert b"text/javascript" in secure.recv(4096)


def test_the_clusters_caddyfile_is_valid():
    subprocess.run(["caddy", "adapt", "--config", DEPLOY / "kubernetes" / "Caddyfile"], capture_output=True, check=True)
