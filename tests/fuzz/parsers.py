"""Fuzzes one parser with atheris: `python -m tests.fuzz.parsers TARGET CPU_SECONDS [libFuzzer flags]`.

A target may refuse its input with a `CodecError`. Any other exception, a broken assertion, or 512 MB is a finding.
"""

import io
import os
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["contextcodec"]):
    import numpy as np

    from contextcodec.gateway import signals
    from contextcodec.gateway.trunk import protocol as trunk
    from contextcodec.server.admission.auth import key_expiry, make_key
    from contextcodec.streaming.call import invite
    from contextcodec.streaming.call.jitter import JitterBuffer
    from contextcodec.streaming.call.talkspurts import from_voice, to_voice
    from contextcodec.streaming.codec.bundle import find_bundle
    from contextcodec.streaming.codec.framing import frames_for
    from contextcodec.streaming.codec.packing import Layout
    from contextcodec.streaming.datagrams.path import Path as Leg
    from contextcodec.streaming.errors import CodecError
    from contextcodec.streaming.files import ccx
    from contextcodec.streaming.protocol import (
        Hello,
        Join,
        Packet,
        Ping,
        Report,
        SessionError,
        Update,
        Voice,
        parse,
        serialise,
    )

MANIFEST = find_bundle().manifest
LAYOUT, BITRATES = Layout(MANIFEST), MANIFEST.bitrates
SECRET, ROOM = "a secret for fuzzing", "0123456789abcdef" * 2
KEY = make_key(SECRET, ROOM, 2**32)


def message_in(data):
    try:
        message = parse(data, BITRATES)
    except SessionError as error:
        assert len(str(error).encode()) <= 123  # noqa: PT017
        raise
    again = parse(serialise(message, BITRATES), BITRATES)
    assert np.array_equal(again, message) if isinstance(message, np.ndarray) else again == message
    return message


def packet(data):
    message = message_in(data)
    if isinstance(message, Packet):
        first, rate = message.first_frame, LAYOUT.rate_index(message.bitrate)
        repacked = LAYOUT.pack(LAYOUT.unpack(message.payload, first, rate), first, rate)
        assert (len(repacked), repacked[:-1]) == (len(message.payload), message.payload[:-1])  # Padding may differ.
    elif isinstance(message, Voice):
        speech = from_voice(message, LAYOUT)
        assert from_voice(to_voice(speech, message.seat, LAYOUT), LAYOUT) == speech
        buffer = JitterBuffer(lambda _number, _frame: False)
        buffer.push(speech)
        buffer.tick()


def handshake(data):
    message = message_in(data)
    if isinstance(message, Hello):
        LAYOUT.rate_index(message.bitrate)
    elif isinstance(message, Join) and invite.is_room(message.room):
        admitted = key_expiry(SECRET, message.room, message.key or "") is not None
        assert admitted == ((message.room, message.key) == (ROOM, KEY))


def datagrams(data):
    """Each starts with its length. Whatever a path takes, it must be able to pass on, and to go on working."""
    answers, now, buffer = [], 0.0, JitterBuffer(lambda *_: False)
    path, far = Leg(LAYOUT, lambda sent: not answers.append(sent), 46), Leg(LAYOUT, bool, 46)
    while data:
        datagram, data, now = data[1 : 1 + data[0]], data[1 + data[0] :], now + 0.7
        with suppress(CodecError):
            for stream, speech in path.receive(datagram, now):
                path.send([(stream, speech)], now)
                buffer.push(speech)
        path.tick(now)
        buffer.tick()
        assert path.due > now
    for answer in answers:
        try:
            far.receive(answer, now)
        except CodecError as error:
            raise AssertionError("a path sent a malformed datagram") from error


def trunk_message(data):
    """As each kind of message that a trunk may be waiting for."""
    with suppress(SessionError):
        assert trunk.unpack_hello(trunk.pack_hello(hello := trunk.unpack_hello(data))) == hello
    with suppress(SessionError):
        assert trunk.unpack_control(trunk.pack_control(control := trunk.unpack_control(data))) == control
    with suppress(SessionError):
        assert trunk.unpack_signal(trunk.pack_signal(*(entry := trunk.unpack_signal(data)))) == entry
    trunk.unpack_speech(data, LAYOUT)


def ccx_file(data):
    # A fuzzer cannot guess a checksum, so each input is also tried with the right one.
    fields, payload = data[: ccx.HEADER_BYTES - 4], data[ccx.HEADER_BYTES :]
    for content in (data, fields + zlib.crc32(payload + fields).to_bytes(4, "big") + payload):
        with suppress(CodecError):
            file = io.BytesIO(content)
            header = ccx.read_header(file, "input")
            runs = ccx.read_frames(file, "input", header, MANIFEST, LAYOUT)
            assert sum(map(len, runs)) == frames_for(header.samples, MANIFEST)


def ccx_of(samples, bitrate):
    file = io.BytesIO()
    writer = ccx.Writer(file, MANIFEST, LAYOUT, bitrate)
    writer.write(np.arange(frames_for(samples, MANIFEST)))
    writer.finish(samples)
    return file.getvalue()


def wire(*messages):
    return [serialise(message, BITRATES) for message in messages]


BLOCK = Packet(4, 1000, bytes(range(20)))
ORDERS = signals.Dial("0123abcd", "201", "", "", 9), trunk.Start(1, 0), trunk.Offer(2, bytes(60), 0), signals.NORMAL
TRUNK_MESSAGES = [
    trunk.pack_hello(trunk.Hello(bytes(8), b"", 0, 0)),
    trunk.pack_control(trunk.Control(True, False, 1, 2, list(enumerate(ORDERS))), padding=3),
    trunk.pack_signal(2, signals.Key("5")),
    trunk.pack_speech([(2, 0, from_voice(Voice(0, BLOCK), LAYOUT))], LAYOUT)[0],
]
TARGETS = {
    "packet": (packet, wire(BLOCK, Voice(1, BLOCK), np.zeros(4), Ping(1, Report(600, 80)), Update("thin", True))),
    "handshake": (handshake, wire(Hello(1, MANIFEST.id, token="t"), Join(1, MANIFEST.id, ROOM, "c" * 16, key=KEY))),
    "datagrams": (datagrams, [bytes.fromhex("0c 00000000 0006020000010040  1d 00010100 0810000103") + bytes(20)]),
    "trunk": (trunk_message, TRUNK_MESSAGES),
    "ccx": (ccx_file, [ccx_of(0, 500), ccx_of(700, 500), ccx_of(30_000, 1000)]),
}


def main():
    _, name, cpu_seconds, *flags = sys.argv
    (target, seeds), runs = TARGETS[name], 0
    deadline = time.process_time() + float(cpu_seconds)
    corpus = tempfile.TemporaryDirectory()

    def run(data):
        nonlocal runs
        with suppress(CodecError):
            target(data)
        runs += 1
        if time.process_time() > deadline:
            print(f"{name}: {runs} inputs in {cpu_seconds} s of processor time, and no finding", flush=True)
            corpus.cleanup()
            os._exit(0)  # libFuzzer has no other way out, and its own limit is in wall time.

    for number, seed in enumerate(seeds):
        Path(corpus.name, str(number)).write_bytes(seed)
    limits = ["-rss_limit_mb=512", "-malloc_limit_mb=512", "-max_len=65536"]
    atheris.Setup([sys.argv[0], *limits, *flags, corpus.name], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
