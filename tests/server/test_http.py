import threading

import pytest

from contextcodec import CodecError, __version__
from contextcodec.server.admission.auth import Auth, load_secret
from contextcodec.server.runner import Server
from contextcodec.server.sessions.scheduler import Scheduler
from contextcodec.server.settings import Settings
from tests.support import FRAME, LAG, SECRET, TOKEN, exchange, http_get, metric, serving


async def test_metrics_start_at_zero_and_count_a_session(bundle, speech):
    with serving(max_sessions=7) as url:
        assert metric(url, "closes_total", reason="busy") == metric(url, "frames_total", step="encode") == 0
        await exchange(url, "encode", [speech[: 10 * FRAME - LAG]])
        assert metric(url, "frames_total", step="encode") == metric(url, "steps_total") == 10
        assert metric(url, "frames_total", step="decode") == 0
        assert metric(url, "payload_bytes_total", direction="in") == 19 * FRAME
        assert metric(url, "wire_bytes_total", direction="in") > 19 * FRAME
        assert metric(url, "session_limit") <= 7
        assert metric(url, "build_info", version=__version__, model=bundle.manifest.id) == 1


async def test_the_server_is_healthy_at_once_and_ready_after_warm_up(speech, monkeypatch):
    go = threading.Event()
    monkeypatch.setattr(Scheduler, "_warm_up", lambda _: go.wait(30) * 1e-4)
    with serving() as url:
        assert http_get(url, "/healthz") == (200, "ok\n")
        assert http_get(url, "/readyz") == (503, "warming up\n")
        go.set()
        await exchange(url, "encode", [speech[:1]])
        assert http_get(url, "/readyz") == (200, "ready\n")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 401),
        ({"Via": "1.1 Caddy"}, 401),
        ({"Via": "1.1 Caddy", "Authorization": "Bearer é"}, 401),
        ({"Via": "1.1 Caddy", "Authorization": f"Bearer {TOKEN}"}, 200),
    ],
)
def test_even_an_open_server_asks_for_the_token_if_a_request_shows_that_it_came_from_afar(server, headers, status):
    assert http_get(server, "/metrics", headers)[0] == status
    assert http_get(server, "/healthz", headers)[0] == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "codec.example"])
def test_only_a_loopback_server_may_be_open(host):
    with pytest.raises(CodecError, match="not loopback"):
        Settings(SECRET, host, require_token=False)


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_by_default_nobody_is_trusted(host):
    auth = Auth(Settings(SECRET, host))
    headers = {"host": "localhost"}
    assert not auth.admits(headers, None)
    assert auth.admits(headers, TOKEN)


def test_a_secret_is_made_once_and_kept_private(tmp_path, monkeypatch):
    path = tmp_path / "new" / "secret"
    assert load_secret(path) == SECRET
    assert not path.exists()
    monkeypatch.setenv("CONTEXTCODEC_SECRET", "")
    with pytest.raises(CodecError, match="at least 16"):
        load_secret(path)
    monkeypatch.delenv("CONTEXTCODEC_SECRET")
    assert load_secret(path) == load_secret(path) != load_secret(tmp_path / "another")
    assert path.stat().st_mode & 0o077 == 0


def test_a_port_in_use_is_named(server):
    with pytest.raises(CodecError, match=r"cannot listen on 127\.0\.0\.1:\d+: Address already in use"):
        Server(Settings(SECRET, port=int(server.rpartition(":")[2])))
