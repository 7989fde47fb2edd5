"""Clients written from docs/reference/protocol.md with a bare WebSocket, which then get something wrong."""

import asyncio
import logging

import msgpack
import numpy as np
import pytest
from websockets.asyncio.client import connect as open_socket
from websockets.exceptions import ConnectionClosed

from contextcodec import roundtrip
from contextcodec.client import Close, SessionError, connect
from contextcodec.server.admission import limits
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.codec.engine import EncoderBank
from tests.support import INTELLIGIBLE, PCM_STEP, TOKEN, exchange, http_get, metric, serving, stoi


def hello(**fields):
    return msgpack.packb({"type": "hello", "version": 1, "model": find_bundle().manifest.id} | fields)


async def close_after(url, mode, *messages, **options):
    """The close frame that the server answers these messages with."""
    async with asyncio.timeout(30), open_socket(f"{url}/v1/{mode}", proxy=None, **options) as socket:
        try:
            for message in messages:
                await socket.send(message)
            while True:
                await socket.recv()
        except ConnectionClosed as closed:
            return closed.rcvd


async def eventually(check):
    async with asyncio.timeout(30):
        while not check():  # noqa: ASYNC110  # The server is another program: polling is all there is.
            await asyncio.sleep(0.01)


END = msgpack.packb({"type": "end"})
MISTAKES = {
    "nothing wrong": ("loopback", [hello(), b"\x40\0" + bytes(65534), END], Close.DONE, ""),
    "audio before hello": ("encode", [b"\x40\0\0\0"], Close.BAD_HANDSHAKE, "must be hello"),
    "hello as JSON": ("encode", [b'{"type": "hello"}'], Close.BAD_HANDSHAKE, "bad hello"),
    "hello as text": ("encode", ['{"type": "hello"}'], Close.TEXT, "binary"),
    "hello cut short": ("encode", [hello()[:-3]], Close.BAD_HANDSHAKE, "msgpack"),
    "another version": ("encode", [hello(version=2, bitrate="new")], Close.BAD_VERSION, "must be 1"),
    "another model": ("encode", [hello(model="é\n" * 200)], Close.WRONG_MODEL, "this server runs"),
    "frames of no model": ("decode", [hello(model=None)], Close.WRONG_MODEL, "this server runs"),
    "bit rate": ("encode", [hello(bitrate=750)], Close.BAD_HANDSHAKE, "500 or 1000"),
    "bit rate as text": ("encode", [hello(bitrate="500")], Close.BAD_HANDSHAKE, "bitrate"),
    "sample rate": ("encode", [hello(sample_rate=1)], Close.BAD_HANDSHAKE, "sample_rate"),
    "packet size": ("encode", [hello(frames_per_packet=0)], Close.BAD_HANDSHAKE, "frames_per_packet"),
    "first frame": ("encode", [hello(first_frame=3)], Close.BAD_HANDSHAKE, "first_frame"),
    "second hello": ("loopback", [hello(), hello()], Close.BAD_MESSAGE, "takes samples"),
    "text for audio": ("loopback", [hello(), "audio"], Close.TEXT, "binary"),
    "empty message": ("loopback", [hello(), b""], Close.BAD_MESSAGE, "two bytes"),
    "half a sample": ("loopback", [hello(), b"\x40\0\1\2\3"], Close.BAD_MESSAGE, "half a sample"),
    "oversized": ("loopback", [hello(), b"\x40\0" + bytes(65536)], Close.TOO_BIG, "limit"),
    "frames to encode": ("encode", [hello(), b"\x10\0" + bytes(6)], Close.BAD_MESSAGE, "takes samples"),
    "samples to decode": ("decode", [hello(), b"\x40\0\0\0"], Close.BAD_MESSAGE, "takes packets"),
    "half a frame": ("decode", [hello(), b"\x10\0" + bytes(4)], Close.BAD_MESSAGE, "not whole frames"),
    "unknown rate": ("decode", [hello(), b"\x20\0" + bytes(6)], Close.BAD_MESSAGE, "unknown header"),
    "too many frames": ("decode", [hello(), b"\x10\0" + bytes(140)], Close.BAD_MESSAGE, "at most 25"),
}


@pytest.mark.parametrize(("mode", "messages", "code", "reason"), MISTAKES.values(), ids=MISTAKES)
async def test_each_mistake_has_its_close_reason(server, caplog, mode, messages, code, reason):
    close = await close_after(server, mode, *messages)
    assert close.code == code
    assert reason in close.reason
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("messages", [[], [hello()]], ids=["before hello", "after hello"])
async def test_a_quiet_client_is_timed_out(messages):
    with serving(handshake_timeout_s=0.1 if not messages else 10, idle_timeout_s=0.1) as url:
        assert (await close_after(url, "loopback", *messages)).code == Close.TIMEOUT


async def test_a_client_that_vanishes_in_mid_step_leaves_a_clean_row(speech, caplog):
    with serving(max_sessions=1) as url:
        for count in range(1, 4):
            socket = await open_socket(f"{url}/v1/loopback", proxy=None)
            await socket.send(hello())
            await socket.send(b"\x40\0" + to_pcm(speech[:32000]).tobytes())
            await socket.recv()
            await socket.recv()
            socket.transport.abort()
            await eventually(lambda count=count: metric(url, "closes_total", reason="vanished") == count)
        assert metric(url, "sessions", mode="loopback") == 0
        audio, _ = await exchange(url, "loopback", [speech])
    np.testing.assert_allclose(audio, roundtrip(speech), atol=PCM_STEP)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_a_client_that_stops_reading_is_held_back_and_then_dropped(speech):
    with serving(idle_timeout_s=1) as url:
        socket = await open_socket(f"{url}/v1/decode", proxy=None, max_queue=1)
        await socket.send(hello(sample_rate=96000, frames_per_packet=25))
        for gap in range(1, 51):
            await socket.send((gap * 2000 % 4096).to_bytes(2, "big"))
        audio, _ = await exchange(url, "loopback", [speech])
        await eventually(lambda: metric(url, "closes_total", reason="timeout") == 1)
        assert metric(url, "frames_total", step="decode") < 10_000  # It asked for 100,000.
        socket.transport.abort()
    assert stoi(speech, audio) > INTELLIGIBLE


async def test_a_full_server_refuses_and_is_not_ready():
    with serving(max_sessions=1) as url:
        async with connect(url, "encode"):
            assert (await close_after(url, "encode", hello())).code == Close.BUSY
            await eventually(lambda: http_get(url, "/readyz") == (503, "full\n"))
            assert http_get(url, "/healthz")[0] == 200
        await eventually(lambda: http_get(url, "/readyz") == (200, "ready\n"))


async def test_connections_that_have_not_said_hello_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HANDSHAKES", 1)
    with serving() as url:
        async with open_socket(f"{url}/v1/encode", proxy=None):
            assert (await close_after(url, "encode", hello())).code == Close.BUSY


async def test_a_failed_step_ends_its_sessions_and_not_the_server(speech, monkeypatch):
    with serving() as url:
        await eventually(lambda: http_get(url, "/readyz")[0] == 200)
        with monkeypatch.context() as patch:
            patch.setattr(EncoderBank, "step", lambda *_: 1 / 0)
            with pytest.raises(SessionError, match="internal error in session"):
                await exchange(url, "loopback", [speech])
        assert len((await exchange(url, "loopback", [speech]))[0]) == len(speech)


@pytest.mark.parametrize(
    ("settings", "headers", "token", "code"),
    [
        ({}, {}, None, Close.DONE),
        ({}, {"X-Forwarded-For": "127.0.0.1"}, None, Close.UNAUTHORISED),
        ({}, {"Forwarded": "for=192.0.2.1"}, "wrong é", Close.UNAUTHORISED),
        ({}, {"X-Real-IP": "192.0.2.1"}, TOKEN, Close.DONE),
        ({"require_token": True}, {}, None, Close.UNAUTHORISED),
        ({"require_token": True}, {}, TOKEN, Close.DONE),
        ({}, {"Origin": "https://other.example"}, TOKEN, Close.FOREIGN_ORIGIN),
        ({}, {"Origin": "http://127.0.0.1:1"}, None, Close.FOREIGN_ORIGIN),
        ({}, {"Origin": "null"}, None, Close.FOREIGN_ORIGIN),
        ({"allowed_origins": ("https://App.example/",)}, {"Origin": "https://app.example"}, None, Close.DONE),
    ],
)
async def test_who_may_open_a_session(settings, headers, token, code, caplog):
    caplog.set_level(logging.INFO, "contextcodec")
    with serving(**settings) as url:
        assert (await close_after(url, "encode", hello(token=token), END, additional_headers=headers)).code == code
    [line] = [record.fields for record in caplog.records if record.msg == "call ended"]
    assert line["close"] == code.name.lower()
    assert TOKEN not in str(line)


async def test_the_servers_own_pages_may_connect(server):
    assert (await close_after(server, "encode", hello(), END, origin=server.replace("ws", "http"))).code == Close.DONE
