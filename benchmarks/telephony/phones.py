"""Simulated phones at two gateways, each in its network namespace. They speak real SIP and RTP."""

import argparse
import ctypes
import itertools
import json
import re
import socket
import struct
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.calls.network import HUB, Hosts, hosts
from contextcodec.gateway.signals import KEYS
from tests.gateway.rig import SILENCE, Text, event, rtp
from tests.gateway.sites import LOOPBACK, Site, two_sites, wait_for

TICK_S = 0.02
_SO_TIMESTAMP, _EVENTS, _KEY_TICKS = 29, 101, 5
_MEASURING_S = 15
"""A new trunk has measured its link after this long."""


@contextmanager
def inside(prefix: Sequence[str]) -> Iterator[None]:
    """Sockets that are made in the block belong to the namespace of this prefix."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as own, Path("/run/netns", prefix[-1]).open() as other:
        if setns(other.fileno(), 0):
            raise SystemExit("cannot enter the namespace")
        try:
            yield
        finally:
            setns(own.fileno(), 0)


def _udp(prefix: Sequence[str], port: int = 0) -> socket.socket:
    with inside(prefix):
        made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind((LOOPBACK, port))
    return made


class Handset:
    """One end of a call. Times are `time.time`'s."""

    def __init__(self, prefix: Sequence[str]) -> None:
        self.socket = _udp(prefix)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self.script: Iterator[bytes] = iter(())
        self.listening = True
        """If not, its socket is left to overflow."""
        self.sent: list[float] = []
        self.arrived: list[float] = []
        self.heard = bytearray()
        self.pressed: list[tuple[float, str]] = []
        self.keys: dict[bytes, tuple[float, str]] = {}
        """Those that it has received, by their timestamps."""
        self._events: deque[tuple[int, bytes]] = deque()

    @property
    def sdp(self) -> str:
        media = f"m=audio {self.socket.getsockname()[1]} RTP/AVP 0 {_EVENTS}\r\na=rtpmap:{_EVENTS} telephone-event/8000"
        return f"Content-Type: application/sdp\r\n\r\nv=0\r\nc=IN IP4 {LOOPBACK}\r\n{media}\r\n"

    def connect(self, message: Text) -> None:
        self.socket.connect((LOOPBACK, int(re.findall(r"m=audio (\d+)", message.body)[0])))

    def press(self, key: str) -> None:
        self.pressed.append((time.time(), key))
        lengths = [(160 * min(tick, _KEY_TICKS), tick >= _KEY_TICKS) for tick in range(1, _KEY_TICKS + 3)]
        self._events.extend([(160 * len(self.sent), event(KEYS.index(key), *length)) for length in lengths])

    def talk(self) -> None:
        tick, payload = len(self.sent), next(self.script, SILENCE)
        with suppress(ConnectionRefusedError):  # The call is over.
            if self._events:
                self.socket.send(rtp(tick, *self._events.popleft(), _EVENTS))
            else:
                self.socket.send(rtp(tick, 160 * tick, payload))
        self.sent.append(time.time())

    def listen(self) -> None:
        """The kernel notes when each packet came."""
        with suppress(BlockingIOError, ConnectionRefusedError):
            while self.listening:
                data, ((_, _, stamp),), _, _ = self.socket.recvmsg(2048, 64)
                self.arrived.append(float(np.dot(struct.unpack("qq", stamp), (1, 1e-6))))
                is_key = data[1] & 0x7F == _EVENTS
                if is_key:
                    self.keys.setdefault(data[4:8], (self.arrived[-1], KEYS[data[12]]))
                self.heard += SILENCE if is_key else data[12:]


class Phones:
    """All calls go from the first site, whose gateway connects, to the second."""

    def __init__(self, link: Hosts, sites: list[Site]) -> None:
        self.link, self.sites, self._prefixes = link, sites, (link.far, link.hub)
        self.calls: list[list[Handset]] = []
        self._numbers, self._dialogs = itertools.count(), list[tuple[int, str]]()
        self._sips = [_udp(prefix, site.phone) for prefix, site in zip(self._prefixes, sites, strict=True)]
        for sip, site in zip(self._sips, sites, strict=True):
            sip.connect((LOOPBACK, site.sip))

    def call(self) -> str | None:
        """Returns the refusal, if there is one."""
        number, ends = next(self._numbers), [Handset(prefix) for prefix in self._prefixes]
        self._request("INVITE", number, "<sip:201@x>", ends[0].sdp)
        while True:
            if invite := self._poll(1, "INVITE"):
                self._accept(invite, ends[1].sdp)
                ends[1].connect(invite)
            if (answer := self._poll(0, "[2-6]..")) and answer["Call-ID"] == str(number):
                break
        self._request("ACK", number, answer["To"], "\r\n", branch="ACK" if answer.kind == "200" else "INVITE")
        if answer.kind != "200":
            return f"{answer.start}; {answer['Reason']}"
        ends[0].connect(answer)
        self.calls.append(ends)
        self._dialogs.append((number, answer["To"]))
        return None

    def hang_up(self) -> float:
        """All calls. Returns the seconds until the last BYE reached the second site."""
        started, ended = time.monotonic(), set[str]()
        for number, to in self._dialogs:
            self._request("BYE", number, to, "\r\n")
        while len(ended) < len(self._dialogs):
            if bye := self._poll(1, "BYE"):
                self._accept(bye, "\r\n")
                ended.add(bye["Call-ID"])
            if time.monotonic() > started + 60:
                raise SystemExit("a hang-up did not arrive")
        return time.monotonic() - started

    @contextmanager
    def talking(self) -> Iterator[None]:
        """The handsets of the calls so far send their scripts during the block."""
        handsets, stop = list(itertools.chain(*self.calls)), threading.Event()
        for handset in handsets:
            handset.listen()
            handset.arrived, handset.heard = [], bytearray()

        def run(started: float) -> None:
            for tick in itertools.count():
                if stop.wait(started + tick * TICK_S - time.monotonic()):
                    return
                for handset in handsets:
                    handset.talk()
                    handset.listen()

        thread = threading.Thread(target=run, args=[time.monotonic()])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def status(self) -> dict[str, Any]:
        """The first gateway's dashboard."""
        with inside(self.link.far):
            status: dict[str, Any] = self.sites[0].status()
        return status

    def frames(self) -> list[tuple[int, int, int]]:
        """Once the calls are over: the frames that each site spoke, and of those the unplayed and the late."""

        def ended(site: Site) -> list[dict[str, Any]]:
            lines = [json.loads(line) for line in site.log.read_text().splitlines() if line.endswith("}")]
            return [line for line in lines if line.get("mode") == "phone" and "spoken" in line]

        def total(site: int, key: str) -> int:
            return sum(line[key] for line in ended(self.sites[site]))

        wait_for(lambda: all(len(ended(site)) >= len(self.calls) for site in self.sites))
        return [
            (total(near, "spoken"), total(near, "spoken") - total(far, "played"), total(far, "late"))
            for near, far in ((0, 1), (1, 0))
        ]

    def _request(self, method: str, number: int, to: str, rest: str, branch: str = "") -> None:
        lines = [f"{method} sip:201@x SIP/2.0", f"Via: SIP/2.0/UDP x;branch=z9hG4bK{branch or method}{number}"]
        lines += [f"To: {to}", "From: <sip:101@x>;tag=a", f"Call-ID: {number}"]
        self._sips[0].send("\r\n".join([*lines, f"CSeq: {1 + (method == 'BYE')} {method}", rest]).encode())

    def _accept(self, request: Text, rest: str) -> None:
        copied = [f"{name}: {request[name]}" for name in ("Via", "From", "Call-ID", "CSeq")]
        to = request["To"].removesuffix(";tag=b") + ";tag=b"
        self._sips[1].send("\r\n".join(["SIP/2.0 200 OK", *copied, f"To: {to}", rest]).encode())

    def _poll(self, site: int, kind: str) -> Text | None:
        self._sips[site].settimeout(0.005)
        with suppress(TimeoutError):
            if re.fullmatch(kind, (message := Text(self._sips[site].recv(4096), 0)).kind):
                return message
        return None


def add_link_options(parser: argparse.ArgumentParser, kbps: float | None, round_trip_ms: float) -> None:
    parser.add_argument("--link-kbps", type=float, default=kbps)
    parser.add_argument("--round-trip-ms", type=float, default=round_trip_ms)
    parser.add_argument("--loss", type=float, default=0, help="percent of the packets, each way")
    parser.add_argument("--block-udp", action="store_true")


@contextmanager
def two_offices(options: argparse.Namespace, cores: Sequence[int] = (), **settings: Any) -> Iterator[Phones]:
    """On the link of `add_link_options`. With `cores`, each gateway keeps to one."""
    with ExitStack() as stack:
        folder, link = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(hosts())
        link.wire.shape(
            options.link_kbps and 1000 * options.link_kbps, options.round_trip_ms / 1000, options.loss / 100
        )
        link.wire.blocks_udp = options.block_udp
        pins = [["taskset", "-c", str(core)] for core in cores] or [[], []]
        prefixes = [[*prefix, *pin] for prefix, pin in zip((link.far, link.hub), pins, strict=True)]
        sites = stack.enter_context(two_sites(folder, host=HUB, prefixes=prefixes, **settings))
        time.sleep(_MEASURING_S if options.link_kbps else 2)
        yield Phones(link, sites)


def connections(site: Site) -> int:
    return site.log.read_text().count("trunk far is up")
