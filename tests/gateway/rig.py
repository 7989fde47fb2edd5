"""Two gateways and a phone at each, in simulated time and with no sockets.

The phone writes and reads SIP and RTP by itself, so that the gateway's parser never judges its own output.
"""

import itertools
import math
import re
import struct
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import soxr

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.config import parse_config
from contextcodec.gateway.core import Core
from contextcodec.gateway.media.codecs import MU_LAW
from contextcodec.gateway.media.dtmf import DtmfReader
from contextcodec.gateway.media.tones import HOP, WINDOW, find_keys
from contextcodec.streaming.arrays import from_pcm, to_pcm
from tests.gateway.wire import Wire
from tests.support import RATE

SECRET = "0123456789abcdef"
SILENCE = b"\xff" * 160
_CONFIG = """
{top}
sip.listen = "{host}:5060"
peer.pbx.address = "{peer}"
websocket.listen = "127.0.0.1:1"
route = [
    {{ from = ["pbx", "far"], number = "600", to = "echo" }},
    {{ from = ["pbx", "far"], number = "666", to = "far" }},
    {{ from = "pbx", number = "[2-7]X.", to = "far" }},
    {{ from = "far", number = "2X.", to = "pbx" }},
]
[trunk.far]
secret = "{secret}"
{trunk}
"""
_unique = itertools.count(1)


class Text:
    """A SIP message as it was sent."""

    def __init__(self, data, time):
        self.data, self.time = data, time
        head, self.body = data.decode(errors="replace").split("\r\n\r\n", 1)
        self.start, *self.lines = head.split("\r\n")
        self.kind = self.start.split()[self.start.startswith("SIP/")]

    def all(self, name):
        return [line.partition(": ")[2] for line in self.lines if line.lower().startswith(f"{name.lower()}: ")]

    def __getitem__(self, name):
        return self.all(name)[0]


def rtp(sequence, timestamp, payload, kind=0, source=1):
    return struct.pack(">BBHII", 0x80, kind, sequence % 2**16, timestamp % 2**32, source) + payload


def event(code, duration, end=False):
    return struct.pack(">BBH", code, 0x80 * end | 10, duration)


def line_audio(audio):
    """16 kHz audio as mu-law at 8 kHz."""
    return MU_LAW.encode(to_pcm(soxr.resample(audio, RATE, 8000)))


def from_line(payload):
    return soxr.resample(from_pcm(MU_LAW.decode(payload)), 8000, RATE)


def pieces(payload, size=160):
    return [payload[at : at + size] for at in range(0, len(payload) - size + 1, size)]


def dial_tones(keys, on_ms=50, off_ms=50, error=0.0, twist_db=0.0):
    rows, columns, audio = (697, 770, 852, 941), (1209, 1336, 1477, 1633), []
    angles = 2 * np.pi * (1 + error) * np.arange(16 * on_ms) / RATE
    for key in keys:
        row, column = divmod("123A456B789C*0#D".index(key), 4)
        audio += [0.2 * np.sin(rows[row] * angles) + 0.2 * 10 ** (twist_db / 20) * np.sin(columns[column] * angles)]
        audio += [np.zeros(16 * off_ms)]
    return np.concatenate(audio).astype(np.float32)


def keys_in(audio):
    found, windows = [], np.lib.stride_tricks.sliding_window_view(np.pad(audio, 640), WINDOW)[::HOP]
    reader, (tones, pure) = DtmfReader(found.append), (array.tolist() for array in find_keys(windows))
    for at in range(0, len(tones), 4):
        reader.frame(tones[at : at + 4], pure[at : at + 4])
    return "".join(found)


class Phone:
    def __init__(self, world, host, gateway):
        self.world, self.address, self.gateway = world, Address(host, 5060), gateway
        self.media = Address(host, 4000)
        self.payload_types = "0 101"
        self.inbox, self.packets = deque(), []
        self.outgoing = deque()
        """For each tick to come, the RTP to send in it."""
        self.far_media, self.branch = None, ""
        self.sequence = self.timestamp = self.cseq = 0

    def send(self, lines, body="", source=None):
        kind = ["Content-Type: application/sdp"] if body else []
        data = "\r\n".join([*lines, *kind, f"Content-Length: {len(body)}", "", body]).encode()
        self.gateway.agent.receive(data, source or self.address, self.world.now)
        return data

    def sdp(self, direction="sendrecv"):
        host, port = self.media
        return (
            f"v=0\r\no=- 1 1 IN IP4 {host}\r\ns=-\r\nc=IN IP4 {host}\r\nt=0 0\r\n"
            f"m=audio {port} RTP/AVP {self.payload_types}\r\na=rtpmap:101 telephone-event/8000\r\na={direction}\r\n"
        )

    def request(self, method, body="", extra=(), source=None):
        if method not in ("ACK", "CANCEL"):
            self.cseq += 1
            self.branch = f"z9hG4bK{next(_unique)}"
        lines = [
            f"{method} {self.uri} SIP/2.0",
            f"Via: SIP/2.0/UDP {self.address};branch={self.branch};rport",
            f"From: {self.local}",
            f"To: {self.remote}",
            f"Call-ID: {self.call_id}",
            f"CSeq: {self.cseq} {method}",
            f"Contact: <sip:phone@{self.address}>",
        ]
        return self.send([*lines, *extra], body, source)

    def invite(self, number="201", caller='"Desk" <sip:101@pbx.example>', body=None, **options):
        self.uri, self.call_id = f"sip:{number}@gateway.example", f"call{next(_unique)}"
        self.local, self.remote = f"{caller};tag=a", f"<{self.uri}>"
        return self.request("INVITE", self.sdp() if body is None else body, **options)

    def reply(self, request, status, body="", extra=(), tag="b"):
        to = request["To"] if ";tag=" in request["To"] else f"{request['To']};tag={tag}"
        if request.kind == "INVITE":
            self.uri, self.call_id, self.local, self.remote = (
                "sip:g@gateway.example",
                request["Call-ID"],
                to,
                request["From"],
            )
        copied = [f"{name}: {request[name]}" for name in ("Via", "From", "Call-ID", "CSeq")]
        return self.send(
            [f"SIP/2.0 {status} X", *copied, f"To: {to}", f"Contact: <sip:phone@{self.address}>", *extra], body
        )

    def expect(self, kind, within_s=0.2):
        """The next message, which must be of this method or status. 100 Trying is passed over."""
        deadline = self.world.now + within_s + 3 * self.world.wire.delay_s
        while not (waiting := [text for text in self.inbox if text.kind != "100"]) and self.world.now < deadline:
            self.world.run(0.02)
        assert [text.kind for text in waiting[:1]] == [str(kind)]
        self.inbox = deque(waiting[1:])
        if port := re.search(r"m=audio ([1-9]\d*)", waiting[0].body):
            self.far_media = Address(self.gateway.agent.endpoint.address.host, int(port[1]))
        if waiting[0].kind == "200":
            self.remote = waiting[0]["To"]
        return waiting[0]

    def refused(self, status, within_s=0.2):
        response = self.expect(status, within_s)
        self.remote = response["To"]
        self.request("ACK")
        return response

    def packet(self, payload, kind=0, timestamp=None):
        self.sequence, self.timestamp = self.sequence + 1, self.timestamp + 160
        return rtp(self.sequence, timestamp or self.timestamp, payload, kind)

    def speak(self, payload, kind=0):
        self.outgoing.extend([self.packet(piece, kind)] for piece in pieces(payload))

    def heard(self):
        return b"".join(data[12:] for _, data in self.packets if data[1] & 0x7F != 101)

    def presses(self):
        """Each RFC 4733 event as its key and its length in ms."""
        ends = {data[4:8]: data[12:] for _, data in self.packets if data[1] & 0x7F == 101 and data[13] & 0x80}
        return [("0123456789*#ABCD"[end[0]], int.from_bytes(end[2:], "big") // 8) for end in ends.values()]


class _Port:
    def __init__(self, world, address):
        self._world, self.address = world, address
        world.ports[address] = deque()

    def receive(self):
        queue = self._world.ports[self.address]
        while queue:
            yield queue.popleft()

    def send(self, data, address):
        self._world.strays[address].append(data)
        for phone in self._world.phones:
            if phone.media == address:
                phone.packets.append((self._world.now, self._world.strays[address].pop()))

    def close(self):
        del self._world.ports[self.address]


class World:
    def __init__(self, bundle, top="", trunk="", **link):
        self.now, self.ports, self.strays = 0.0, {}, defaultdict(list)
        self._bundle, self._settings = bundle, {"top": top, "trunk": trunk}
        self.gateways = [self._gateway(end) for end in range(2)]
        self.a, self.b = self.phones = [Phone(self, f"192.0.2.{end + 1}1", self.gateways[end]) for end in range(2)]
        self.wire = Wire([gateway.trunks["far"] for gateway in self.gateways], **link)
        self.run(0.16 * math.ceil(1 + 60 * self.wire.delay_s))  # In whole blocks of frames.

    def _gateway(self, end):
        host, peer, url = f"192.0.2.{end + 1}0", f"192.0.2.{end + 1}1", "" if end else 'url = "wss://far.example"'
        trunk = f"{url}\n{self._settings['trunk']}"
        text = _CONFIG.format(top=self._settings["top"], host=host, peer=peer, secret=SECRET, trunk=trunk)
        return Core(parse_config(text, Path()), self._bundle, self._on_sip, self._opener(host))

    def restart(self, end):
        """As after a crash."""
        host = self.gateways[end].agent.endpoint.address.host
        self.ports = {address: queue for address, queue in self.ports.items() if address.host != host}
        self.gateways[end] = self.phones[end].gateway = self._gateway(end)
        self.wire.trunks[end] = self.gateways[end].trunks["far"]

    def _opener(self, host):
        return lambda: _Port(self, Address(host, 20000 + 2 * next(_unique) % 40000))

    def _on_sip(self, data, address):
        phones = [phone for phone in self.phones if phone.address == address]
        (phones[0].inbox if phones else self.strays[address]).append(Text(data, self.now))

    def run(self, seconds):
        for _ in range(round(seconds / 0.02)):
            self.now = self.wire.now = self.now + 0.02
            for phone in self.phones:
                for data in phone.outgoing.popleft() if phone.outgoing else ():
                    self.ports.get(phone.far_media, []).append((data, phone.media))
            for gateway in self.gateways:
                gateway.tick(self.now - 0.01)
                gateway.tick(self.now)
            self.wire.step()

    def skip(self, seconds):
        """Let time pass with few ticks, for the timers alone."""
        for _ in range(round(seconds / 0.25)):
            self.now += 0.23
            self.run(0.02)

    def ring(self, **options):
        self.a.invite(**options)
        invite = self.b.expect("INVITE")
        self.b.reply(invite, 180)
        self.a.expect(180)
        return invite

    def call(self, **options):
        invite = self.ring(**options)
        self.b.reply(invite, 200, self.b.sdp())
        self.b.expect("ACK")
        self.a.expect(200)
        self.a.request("ACK")
        return invite

    def assert_nothing_lingers(self):
        self.run(0.1)
        assert not self.ports
        for gateway in self.gateways:
            assert not (gateway.router.calls)
            assert not (gateway.media.rows)
            assert {record.kind for record in gateway.monitor.calls} <= {"trunk"}
            assert not (gateway.trunks["far"].channels)
            assert not (gateway.agent.endpoint.dialogs)
            assert not gateway.agent.transactions.waiting
        assert [text.kind for phone in self.phones for text in phone.inbox if text.kind != "100"] == []
