"""Gateways on real sockets. Asterisk and Twilio are simulated here, from their documented protocols."""

import asyncio
import base64
import hmac
import json
import socket
import struct
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
import soxr
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed, InvalidStatus

from contextcodec.client.call import Call
from contextcodec.gateway.config import parse_config
from contextcodec.gateway.runner import Gateway
from contextcodec.gateway.signals import Dial
from contextcodec.gateway.trunk import heartbeat, link
from contextcodec.gateway.trunk.protocol import VERSION_1, pack_signal, unpack_signal
from contextcodec.streaming.arrays import from_pcm, to_pcm
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.errors import CodecError
from tests.gateway.rig import from_line, keys_in, line_audio, pieces
from tests.gateway.sites import LOOPBACK, SECRET, free_ports, make_certificate
from tests.gateway.wire import LOST
from tests.support import INTELLIGIBLE, RATE, TOKEN, best_stoi, needs

UUID = struct.pack(">BH", 1, 16) + bytes(16)
PUBLIC_URL = "wss://gateway.example.com/twilio"


@asynccontextmanager
async def running(text, folder=Path()):
    gateway = Gateway(parse_config(text, folder))
    async with gateway.running():
        yield gateway.core


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def lobby(port, to, address=LOOPBACK):
    return f"""
        audiosocket.lobby = {{ listen = "{LOOPBACK}:{port}", address = "{address}", number = "600" }}
        route = [{{ from = "lobby", number = "600", to = "{to}" }}]
    """


def listening(port, tls=""):
    return f"""
        websocket = {{ listen = "{LOOPBACK}:{port}"{tls} }}
        trunk.far.secret = "{SECRET}"
        twilio.hotline = {{ url = "{PUBLIC_URL}", auth_token = "an-auth-token-of-twilio" }}
        route = [{{ from = ["far", "hotline"], number = "600", to = "echo" }}]
    """


@asynccontextmanager
async def asterisk(port):
    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    writer.write(UUID)
    try:
        yield reader, writer
    finally:
        writer.close()


async def converse(reader, writer, audio, rate):
    """Answer each 20 ms with 20 ms, in two writes. Returns what was heard, at 16 kHz."""
    kind, heard = {8000: 0x10, 16000: 0x12}[rate], b""
    for payload in pieces(to_pcm(soxr.resample(audio, RATE, rate)).tobytes(), rate // 25):
        message = struct.pack(">BH", kind, len(payload)) + payload
        writer.write(message[:2])
        their_kind, size = struct.unpack(">BH", await reader.readexactly(3))
        assert (their_kind, size) in ((0x10, 320), (0x12, 640))
        answer = await reader.readexactly(size)
        heard += answer if their_kind == kind else b""
        writer.write(message[2:])
    return soxr.resample(from_pcm(np.frombuffer(heard, "<i2")), rate, RATE)


def trunk_client(port, model, secret=SECRET):
    headers = {"Authorization": f"Bearer {secret}", "Contextcodec-Model": model}
    return connect(f"ws://{LOOPBACK}:{port}/v1/trunk", additional_headers=headers, subprotocols=[VERSION_1], proxy=None)


async def test_audiosocket_reaches_an_echo_across_a_trunk_that_comes_back(speech):
    port, far_port = free_ports(2)
    trunk = f'trunk.far = {{ secret = "{SECRET}", url = "ws://{LOOPBACK}:{far_port}" }}'
    async with running(lobby(port, "far") + trunk) as near:
        async with running(listening(far_port)):
            await until(lambda: near.trunks["far"].is_up)
        await until(lambda: not near.trunks["far"].is_up)
        async with asterisk(port) as (reader, _):
            assert await reader.read() == b"\0\0\0"
        async with running(listening(far_port)) as far:
            await until(lambda: near.trunks["far"].is_up)
            async with asterisk(port) as (reader, writer):
                heard = await converse(reader, writer, np.pad(speech[:RATE], (0, 8000)), 8000)
                assert best_stoi(speech[:RATE], heard) > INTELLIGIBLE
                assert {core.trunks["far"].link.record.carrier for core in (near, far)} == {"srtp"}
                near.trunks["far"].link.socket.drop(LOST)
                writer.write(b"\3\0\0011\3\0\001#")
                assert keys_in(await converse(reader, writer, np.zeros(24000, np.float32), 8000)) == "1#"
            await until(lambda: not (near.router.calls or far.router.calls))


async def test_a_trunk_falls_back_to_version_1_for_a_gateway_that_refuses_any_other_offer():
    """The far gateway is simulated, with the refusal of version 0.1.0."""

    def check(connection, request):
        if request.headers.get_all("Sec-WebSocket-Protocol") != [VERSION_1]:
            return connection.respond(409, "the other gateway speaks only contextcodec.trunk.1")
        return None

    async def read(connection):
        messages.append(await connection.recv())

    (port, far_port), messages = free_ports(2), []
    trunk = f'trunk.far = {{ secret = "{SECRET}", url = "ws://{LOOPBACK}:{far_port}" }}'
    async with (
        serve(read, LOOPBACK, far_port, process_request=check, subprotocols=[VERSION_1]),
        running(lobby(port, "far") + trunk) as near,
    ):
        await until(lambda: near.trunks["far"].is_up)
        async with asterisk(port):
            await until(lambda: messages)
    assert unpack_signal(messages[0])[1].number == "600"


async def test_a_phone_talks_with_a_caller_in_a_room(server, bundle, speech):
    (port,), link, said = free_ports(1), parse_invite(server), speech[:RATE]
    call, mixed = Call(link, bundle, "Browser"), []
    joined = asyncio.create_task(call.connection.run())
    await call.started.wait()
    room = f'room.meeting = {{ link = "{link.page}", token = "{TOKEN}" }}'
    async with running(lobby(port, "meeting") + room), asterisk(port) as (reader, writer):
        while not call.mixer.callers:
            await converse(reader, writer, np.zeros(320, np.float32), RATE)
        assert [caller.name for caller in call.mixer.callers.values()] == ["Phone"]
        heard = []
        for piece in np.pad(said, (4800, RATE)).reshape(-1, 320):
            call.capture(piece)
            heard.append(await converse(reader, writer, piece, RATE))
            mixed += [call.mixer.tick(), call.mixer.tick()]
    await until(lambda: not call.mixer.callers)
    call.hang_up()
    await joined
    for audio in (heard, mixed):
        assert best_stoi(said, np.concatenate(audio)) > INTELLIGIBLE


@pytest.mark.parametrize(("top", "bitrate"), [("", 500), ("bitrate = 1000", 1000)])
async def test_a_phone_keeps_to_a_room_s_ceiling_unless_its_bit_rate_is_set(server, speech, top, bitrate):
    (port,) = free_ports(1)
    room = f'room.meeting = {{ link = "{parse_invite(server).page}", token = "{TOKEN}" }}'
    async with running(top + lobby(port, "meeting") + room) as core, asterisk(port) as (reader, writer):
        await until(lambda: any(call.answered for call in core.router.calls))
        ((line, leg),) = (call.legs for call in core.router.calls)
        leg._connection._ceiling = 500  # As the room sets it for a listener on a full link.
        await converse(reader, writer, speech[:RATE], RATE)
        assert line.sender.bitrate == bitrate


async def test_a_udp_port_that_is_taken_is_an_error_only_if_it_was_chosen(caplog):
    (port,) = free_ports(1)
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind((LOOPBACK, port))
        async with running(listening(port)):
            assert "speech stays on the WebSocket" in caplog.text
        with pytest.raises(CodecError, match=r"websocket\.datagrams: cannot listen"):
            async with running(listening(port, f', datagrams = "{LOOPBACK}:{port}"')):
                pass


@pytest.mark.parametrize(
    ("address", "data", "logged"),
    [
        ("192.0.2.10", UUID, "is not its address"),
        (LOOPBACK, b"\x10\0\2ab", "must be a UUID"),
        (LOOPBACK, UUID + b"\x16\0\2ab", "c(slin16)"),
    ],
)
async def test_audiosocket_says_why_it_closes(address, data, logged, caplog):
    (port,) = free_ports(1)
    async with running(lobby(port, "echo", address)) as core:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
        writer.write(data)
        await until(lambda: logged in caplog.text)
        assert not core.router.calls
        writer.close()


def twilio(port, signed=PUBLIC_URL):
    signature = base64.b64encode(hmac.digest(b"an-auth-token-of-twilio", signed.encode(), "sha1")).decode()
    return connect(f"ws://{LOOPBACK}:{port}/twilio", additional_headers={"X-Twilio-Signature": signature}, proxy=None)


async def start(stream, **parameters):
    media = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    fields = {"streamSid": "MZ1", "callSid": "CA1", "customParameters": parameters, "mediaFormat": media}
    await stream.send(json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}))
    await stream.send(json.dumps({"event": "start", "sequenceNumber": "1", "streamSid": "MZ1", "start": fields}))


async def test_twilio_hears_its_echo_and_its_key(speech):
    (port,), heard = free_ports(1), b""
    async with running(listening(port)) as core, twilio(port) as stream:
        await start(stream, number="600", caller="+15550100")
        for chunk, payload in enumerate(pieces(line_audio(np.pad(speech[:RATE], (0, 12000))))):
            media = {"track": "inbound", "chunk": str(chunk), "payload": base64.b64encode(payload).decode()}
            await stream.send(json.dumps({"event": "media", "streamSid": "MZ1", "media": media}))
            if chunk == 65:
                await stream.send(json.dumps({"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": "5"}}))
            answer = json.loads(await stream.recv())
            heard += base64.b64decode(answer["media"].pop("payload"))
            assert answer == {"event": "media", "streamSid": "MZ1", "media": {}}
        await stream.send(json.dumps({"event": "stop"}))
        await until(lambda: not core.router.calls)
    assert best_stoi(speech[:RATE], from_line(heard)) > INTELLIGIBLE
    assert keys_in(from_line(heard)) == "5"


async def test_twilio_needs_its_signature_and_a_routed_number():
    (port,) = free_ports(1)
    async with running(listening(port)):
        with pytest.raises(InvalidStatus, match="403"):
            await twilio(port, signed=f"ws://{LOOPBACK}:{port}/twilio")
        for parameters in ({"number": "00441632960000"}, {"number": "600\n"}, {}):
            async with twilio(port, signed=f"{PUBLIC_URL}/") as stream:
                await start(stream, **parameters)
                assert [message async for message in stream] == []


@needs("openssl")
@pytest.mark.parametrize(
    ("settings", "logged"),
    [
        (f'secret = "{SECRET}"', "certificate verify failed"),
        (f'secret = "not-{SECRET}", trust = "gateway.pem"', "HTTP 403"),
    ],
)
async def test_a_trunk_needs_trust_and_the_secret(tmp_path, caplog, settings, logged):
    port, far_port = free_ports(2)
    make_certificate(tmp_path)
    near = lobby(port, "far") + f'trunk.far = {{ url = "wss://{LOOPBACK}:{far_port}", {settings} }}'
    far = listening(far_port, ', certificate = "gateway.pem", key = "gateway.key"')
    async with running(far, tmp_path) as core, running(near, tmp_path):
        await until(lambda: logged in caplog.text)
        assert not core.trunks["far"].is_up
    assert SECRET not in caplog.text


async def test_a_trunk_is_refused_for_its_model_replaced_by_a_newer_and_dropped_for_rubbish(bundle):
    (port,) = free_ports(1)
    async with running(listening(port)) as core:
        with pytest.raises(InvalidStatus, match="409") as refusal:
            await trunk_client(port, "another")
        assert bundle.manifest.id.encode() in refusal.value.response.body
        async with trunk_client(port, bundle.manifest.id) as old:
            await old.send(pack_signal(0, Dial("0123abcd", "600", "", "", 9)))
            assert b"answer" in await old.recv()
            async with trunk_client(port, bundle.manifest.id) as new:
                await old.wait_closed()
                await until(lambda: not core.router.calls and core.trunks["far"].is_up)
                await new.send(b"\x93rubbish")
                with pytest.raises(ConnectionClosed):
                    await new.recv()
        assert core.monitor.closes["bad_message"] == 1


async def test_a_trunk_that_falls_silent_is_behind_and_then_dead(bundle, monkeypatch):
    for module, name, seconds in ((link, "PING_S", 0.02), (heartbeat, "BACKLOG_S", 0.05), (link, "SILENT_S", 0.7)):
        monkeypatch.setattr(module, name, seconds)
    (port,) = free_ports(1)
    async with running(listening(port)) as core, trunk_client(port, bundle.manifest.id) as far:
        await far.send(pack_signal(0, Dial("0123abcd", "600", "", "", 9)))
        await until(lambda: core.router.calls and core.trunks["far"].link.record.round_trips_ms)
        far.transport.pause_reading()
        await until(lambda: core.trunks["far"].link.behind)
        await until(lambda: not core.router.calls)
        assert (core.monitor.closes["timeout"], core.monitor.closes["trunk_down"]) == (1, 1)
        far.transport.abort()


async def test_a_gateway_outlives_rubbish_and_says_goodbye_when_it_stops():
    loop, (port,), chance = asyncio.get_running_loop(), free_ports(1), np.random.default_rng(0)
    config = f"""
        sip.listen = "{LOOPBACK}:{port}"
        peer.pbx.address = "{LOOPBACK}"
        route = [{{ from = "pbx", number = "600", to = "echo" }}]
    """

    def request(method, to="", body=""):
        lines = [
            f"{method} sip:600@x SIP/2.0",
            "v: SIP/2.0/UDP x;branch=z9hG4bK1",
            "f: <sip:x>;tag=1",
            f"t: <sip:x>{to}",
        ]
        lines += ["i: 1", f"CSeq: 1 {method}", "c: application/sdp", "", body]
        phone.sendto("\r\n".join(lines).encode(), (LOOPBACK, port))

    async def next_starting(start):
        while not (data := await loop.sock_recv(phone, 2048)).startswith(start):
            pass
        return data.decode()

    with socket.socket(type=socket.SOCK_DGRAM) as phone:
        phone.bind((LOOPBACK, 0))
        phone.setblocking(False)
        async with asyncio.timeout(30), running(config) as core:
            request("INVITE", body=f"v=0\r\nc=IN IP4 {LOOPBACK}\r\nm=audio {phone.getsockname()[1]} RTP/AVP 0\r\n")
            answer = await next_starting(b"SIP/2.0 200")
            request("ACK", answer.partition("To: <sip:x>")[2].split()[0])
            for size in chance.integers(0, 3000, 30):
                for target in (port, int(answer.partition("m=audio ")[2].split()[0])):
                    phone.sendto(b"\x80\0"[:size] + chance.bytes(size), (LOOPBACK, target))
            await asyncio.sleep(0.1)
            assert len(core.router.calls) == 1
        assert 'Reason: Q.850;cause=41;text="the gateway is stopping"' in await next_starting(b"BYE")
