"""What a WebSocket client may do below the protocol's messages."""

import asyncio
import time

import msgpack
import numpy as np
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode

from contextcodec import roundtrip
from contextcodec.server.admission import handshake_limiter
from contextcodec.server.transport.websocket import BURST_MESSAGES, MESSAGES_A_SECOND
from contextcodec.streaming.arrays import from_pcm, to_pcm
from tests.support import PCM_STEP, http_get, serving

HELLO, END = msgpack.packb({"type": "hello", "version": 1}), msgpack.packb({"type": "end"})


def frame(data, opcode=Opcode.BINARY, *, fin=True):
    return Frame(opcode, data, fin).serialize(mask=True)


@pytest.mark.parametrize("seed", range(3))
async def test_messages_survive_any_fragments_pings_and_cuts(server, speech, seed):
    random, stream = np.random.default_rng(seed), frame(HELLO)
    for piece in np.split(to_pcm(speech), np.sort(random.integers(len(speech), size=12))):
        message = b"\x40\0" + piece.tobytes()
        cut = random.integers(len(message) + 1)
        stream += frame(message[:cut], fin=False) + frame(b"", Opcode.PING) + frame(message[cut:], Opcode.CONT)
    async with connect(f"{server}/v1/loopback", proxy=None) as socket:
        for part in np.split(
            np.frombuffer(stream + frame(END), np.uint8), np.sort(random.integers(len(stream), size=9))
        ):
            socket.transport.write(part.tobytes())
            await asyncio.sleep(0.002)
        pcm = b"".join([answer[2:] async for answer in socket if answer[0] == 0x40])
    np.testing.assert_allclose(from_pcm(np.frombuffer(pcm, "<i2")), roundtrip(speech), atol=PCM_STEP)


@pytest.mark.parametrize("nothing", [frame(b"\x40\0"), frame(b"", Opcode.PING)], ids=["empty messages", "pings"])
async def test_a_flood_is_slowed_to_the_limit_and_what_follows_it_is_kept(server, nothing):
    async with connect(f"{server}/v1/loopback", proxy=None) as socket:
        started = time.monotonic()
        socket.transport.write(frame(HELLO) + nothing * 1000 + frame(b"\x40\0" + bytes(20)) + frame(END))
        answers = [answer async for answer in socket]
    assert msgpack.unpackb(answers[-1])["samples"] == 10
    assert time.monotonic() - started > (1000 - 3 * BURST_MESSAGES) / MESSAGES_A_SECOND


async def test_a_crowd_s_handshakes_take_turns_and_the_overflow_is_told_to_come_back(monkeypatch):
    monkeypatch.setattr(handshake_limiter, "MAX_WAITING", 2)
    monkeypatch.setattr(handshake_limiter, "_GAP_S", 0.4)
    with serving() as url:
        await asyncio.to_thread(http_get, url, "/healthz")
        started = time.monotonic()
        tries = await asyncio.gather(
            *(connect(f"{url}/v1/encode", proxy=None) for _ in range(8)), return_exceptions=True
        )
        refused = [error.response.status_code for error in tries if isinstance(error, InvalidStatus)]
        assert time.monotonic() - started > 0.79
        assert refused in ([503] * 5, [503] * 4)
        await asyncio.gather(*(socket.close() for socket in tries if not isinstance(socket, Exception)))


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (Frame(Opcode.BINARY, END).serialize(mask=False), 1002),
        (b"\xc2" + frame(END)[1:], 1002),
        (frame(b"\x40\0", fin=False) + frame(END), 1002),
        (frame(END, Opcode.CONT), 1002),
        (b"\x82\xff" + (1 << 40).to_bytes(8), 1009),
        (frame(b"\x40\0" + bytes(40_000), fin=False) + frame(bytes(40_000), Opcode.CONT), 1009),
        (frame(b"\x40\0" + bytes(65_534)) * 2 + frame(END), 1000),
    ],
    ids=["no mask", "a reserved bit", "inside another", "no first part", "a terabyte", "too big in parts", "largest"],
)
async def test_frames_that_break_the_websocket_rules_are_refused(server, data, code):
    async with asyncio.timeout(30), connect(f"{server}/v1/encode", proxy=None) as socket:
        socket.transport.write(frame(HELLO) + data)
        with pytest.raises(ConnectionClosed) as closed:
            [await socket.recv() for _ in range(1000)]
    assert closed.value.rcvd.code == code


@pytest.mark.parametrize(
    ("path", "fields", "status"),
    [
        ("/v1/encode?from=test", "Sec-WebSocket-Version: 13\r\nUser-Agent: é\r\n", 101),
        ("/v1/nothing", "Sec-WebSocket-Version: 13\r\n", 403),
        ("/healthz", "Sec-WebSocket-Version: 13\r\n", 403),
        ("/v1/encode", "Sec-WebSocket-Version: 12\r\n", 400),
        ("/v1/encode", "Sec-WebSocket-Version: 13\r\nTransfer-Encoding: chunked\r\n", 400),
    ],
)
async def test_an_upgrade_is_answered_with_its_status(server, path, fields, status):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.rpartition(":")[2])
    upgrade = f"Host: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: {'A' * 22}==\r\n"
    writer.write(f"GET {path} HTTP/1.1\r\n{upgrade}{fields}\r\n".encode())
    assert int((await reader.readline()).split()[1]) == status
    writer.close()


async def test_a_session_outlives_the_time_for_a_request_and_its_round_trips_are_timed(monkeypatch, caplog):
    monkeypatch.setattr("contextcodec.server.sessions.sessions._PING_S", 0.05)
    caplog.set_level("INFO", "contextcodec")
    with serving(handshake_timeout_s=0.5) as url:
        async with connect(f"{url}/v1/encode", proxy=None) as socket:
            await socket.send(HELLO)
            await asyncio.sleep(1)
            await socket.send(END)
            assert [msgpack.unpackb(answer)["type"] async for answer in socket] == ["ready", "done"]
    [line] = [record.fields for record in caplog.records if record.msg == "call ended"]
    assert "round_trip_ms" in line
