"""Many calls through two gateways in network namespaces: the link's bytes, the delay, the speech and the processor.

python -m benchmarks.telephony.trunk SPEECH_FOLDER [--calls 10] [--packet-ms 80] [--noise-dbfs -60] [--link-kbps N]

Both ends of every call talk at once. Noise at -28 dBFS leaves no silence to suppress. Needs Linux, root and two cores:
the first gateway has one to itself, and the second shares the other with the phones, which are simulated here.
"""

import argparse
import ctypes
import os
import re
import socket
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from benchmarks.calls.network import DOWN, HUB, UP, hosts
from benchmarks.calls.scoring import Script, score, summarise
from benchmarks.telephony.common import line_script
from tests.gateway.rig import Text, from_line, pieces, rtp
from tests.gateway.sites import LOOPBACK, Site, two_sites

_TICK_S, _SO_TIMESTAMP, _SCORED_CALLS = 0.02, 29, 3


@contextmanager
def inside(prefix: list[str]) -> Iterator[None]:
    """Sockets that are made in the block belong to the namespace of this prefix."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as own, Path("/run/netns", prefix[-1]).open() as other:
        if setns(other.fileno(), 0):
            raise SystemExit("cannot enter the namespace")
        try:
            yield
        finally:
            setns(own.fileno(), 0)


def _udp(port: int = 0) -> socket.socket:
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind((LOOPBACK, port))
    return made


class Handset:
    """One end of a call. It starts its script `lead` packets late."""

    def __init__(self, payloads: list[bytes], lead: int, scored: bool) -> None:
        self.socket, self.lead, self.scored = _udp(), lead, scored
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self._payloads = payloads[:lead] + payloads
        self.sent: list[float] = []
        self.arrived: list[float] = []
        self.heard = b""

    @property
    def sdp(self) -> str:
        media = f"m=audio {self.socket.getsockname()[1]} RTP/AVP 0"
        return f"Content-Type: application/sdp\r\n\r\nv=0\r\nc=IN IP4 {LOOPBACK}\r\n{media}\r\n"

    def connect(self, message: Text) -> None:
        self.socket.connect((LOOPBACK, int(re.findall(r"m=audio (\d+)", message.body)[0])))

    def talk(self, tick: int) -> None:
        self.socket.send(rtp(tick, 160 * tick, self._payloads[tick % len(self._payloads)]))
        self.sent.append(time.time())

    def listen(self) -> None:
        """The kernel notes when each packet came. The other calls' sockets are left to overflow."""
        with suppress(BlockingIOError):
            while self.scored:
                data, ((_, _, stamp),), _, _ = self.socket.recvmsg(2048, 64)
                self.arrived.append(float(np.dot(struct.unpack("qq", stamp), (1, 1e-6))))
                self.heard += data[12:]


def _next(sip: socket.socket, kind: str) -> Text:
    while (message := Text(sip.recv(4096), 0)).kind != kind:
        if message.kind.isdigit() and message.kind != "100":
            raise SystemExit(message.start)
    return message


def set_up(number: int, sips: list[socket.socket], ends: list[Handset]) -> None:
    def request(method: str, to: str, rest: str) -> None:
        lines = [f"{method} sip:201@x SIP/2.0", f"Via: SIP/2.0/UDP x;branch=z9hG4bK{method}{number}", f"To: {to}"]
        lines += ["From: <sip:101@x>;tag=a", f"Call-ID: {number}", f"CSeq: 1 {method}", rest]
        sips[0].send("\r\n".join(lines).encode())

    request("INVITE", "<sip:201@x>", ends[0].sdp)
    invite = _next(sips[1], "INVITE")
    copied = [f"{name}: {invite[name]}" for name in ("Via", "From", "Call-ID", "CSeq")]
    sips[1].send("\r\n".join(["SIP/2.0 200 OK", *copied, f"To: {invite['To']};tag=b", ends[1].sdp]).encode())
    answer = _next(sips[0], "200")
    request("ACK", answer["To"], "\r\n")
    ends[0].connect(answer)
    ends[1].connect(invite)


def _cpu_s(site: Site) -> np.ndarray:
    """Seconds on a core, and seconds waiting for one."""
    return np.array(Path(f"/proc/{site.gateway.pid}/schedstat").read_text().split()[:2], float) / 1e9


def _start_of(times: list[float]) -> float:
    """When a paced stream's first packet was due."""
    return float(np.median(np.array(times) - _TICK_S * np.arange(len(times))))


def report_speech(scripts: list[Script], calls: list[list[Handset]]) -> None:
    for way, script in enumerate(scripts):
        scores, gaps = [], []
        for talker, listener in ((ends[way], ends[1 - way]) for ends in calls if ends[0].scored):
            late_s = _start_of(listener.arrived) - _start_of(talker.sent) - _TICK_S * talker.lead
            scores += score(script, from_line(listener.heard), late_s, most_delay_s=2)
            gaps += list(1000 * np.diff(listener.arrived))
        print(f"from site {way + 1}: {summarise(scores)}")
        print(
            "  ms between packets: {:.1f}, {:.1f} and {:.1f} at p1, p50 and p99; {:.1f} at most".format(
                *np.percentile(gaps, [1, 50, 99, 100])
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    for flag, default in (("calls", 10), ("seconds", 20), ("packet-ms", 80), ("bitrate", 1000), ("noise-dbfs", -60)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    parser.add_argument("--link-kbps", type=float, help="no limit unless given")
    parser.add_argument("--round-trip-ms", type=float, default=0)
    parser.add_argument("--bytes-only", action="store_true", help="stop after --seconds, and score nothing")
    options = parser.parse_args()
    made = [line_script(options.speech, options.seconds, seed=seed, noise_dbfs=options.noise_dbfs) for seed in range(2)]
    payloads, count = [pieces(payload) for _, payload in made], options.calls
    ticks = round(options.seconds / _TICK_S) if options.bytes_only else max(map(len, payloads)) + 50
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[1:2])
    with tempfile.TemporaryDirectory() as name, hosts() as link:
        link.wire.shape(options.link_kbps and 1000 * options.link_kbps, options.round_trip_ms / 1000)
        prefixes = [
            [*prefix, "taskset", "-c", str(core)] for prefix, core in zip((link.far, link.hub), cores[:2], strict=True)
        ]
        settings = {
            "top": f"max_calls = {count}\nbitrate = {options.bitrate}",
            "trunk": f"packet_ms = {options.packet_ms}",
        }
        with two_sites(Path(name), host=HUB, prefixes=prefixes, **settings) as sites:
            sips, sides, scored = [], [], np.linspace(0, count - 1, _SCORED_CALLS).round()
            for site, prefix, payload in zip(sites, (link.far, link.hub), payloads, strict=True):
                with inside(prefix):
                    sips.append(_udp(site.phone))
                    sides.append([Handset(payload, 37 * n % 100, n in scored) for n in range(count)])
                sips[-1].connect((LOOPBACK, site.sip))
                sips[-1].settimeout(10)
            calls, handsets = [list(ends) for ends in zip(*sides, strict=True)], sides[0] + sides[1]
            for number, ends in enumerate(calls):
                set_up(number, sips, ends)
            for handset in handsets:
                handset.listen()
                handset.arrived, handset.heard = [], b""
            started, spent = time.monotonic(), list(map(_cpu_s, sites))
            for tick in range(ticks):
                time.sleep(max(started + tick * _TICK_S - time.monotonic(), 0))
                for handset in handsets:
                    handset.talk(tick)
                    if handset.scored:
                        handset.listen()
            ended = time.monotonic()
            shares = [(_cpu_s(site) - then) / (ended - started) for site, then in zip(sites, spent, strict=True)]
            with inside(link.far):
                point = sites[0].status()["points"][-1]
    print(f"{count} calls for {ended - started:.0f} s")
    for number, (running, waiting) in enumerate(shares, 1):
        print(f"gateway {number}: {running:.0%} of a core, and {waiting:.0%} of the time waiting for it")
    print(f"the first gateway at the end: {point['sessions']} calls, {point['damaged']:.2%} of frames damaged")
    for way, word in ((UP, "up"), (DOWN, "down")):
        mean = link.wire.kbps(way, started + 4, started + options.seconds)
        most = max(link.wire.kbps(way, at, at + 4) for at in np.arange(started, ended - 4))
        print(f"{word}: {mean:.1f} kbit/s of IP, {mean / count:.2f} a call; {most / count:.2f} in the busiest 4 s")
    if not options.bytes_only:
        report_speech([script for script, _ in made], calls)


if __name__ == "__main__":
    main()
