"""Two hosts in network namespaces, a shaped link between them, and nginx with TLS. Needs Linux and root.

The link is a pair of TUN devices, between which a thread carries each IP packet. It needs no netem in the kernel, and
its record of the packets is the capture.
"""

import fcntl
import os
import random
import secrets
import select
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

HUB, FAR, MOVED = "10.77.0.1", "10.77.0.2", "10.77.0.3"
UP, DOWN = 0, 1
_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001
_PROTOCOL_BYTE = 9
_QUEUE_S = 8
"""The modem's buffer. Packets beyond it are lost."""


class Wire:
    """Each direction is a queue that drains at the bit rate, and then a fixed delay. A lost packet takes its turn."""

    def __init__(self, far: int, hub: int) -> None:
        self.capture: list[tuple[float, int, int]] = []
        """The `time.monotonic()`, direction and size of each IP packet that was offered to the link."""
        self._ends, self._free_at, self._running = (far, hub), [0.0, 0.0], True
        self.blocks_udp = False
        self._random, self._lost, self._faded_until = random.Random(), [False, False], 0.0
        self.shape(None, 0)

    def shape(self, bits_a_second: float | None, round_trip_s: float, loss: float = 0, burst: float = 0) -> None:
        """`loss` is a share of the packets. With `burst`, the mean length of a run of losses, it is Gilbert's model."""
        self._byte_s, self._delay_s = 8 / bits_a_second if bits_a_second else 0, round_trip_s / 2
        self._loss_after = (loss / (1 - loss) / burst, 1 - 1 / burst) if burst else (loss, loss)

    def fade(self, seconds: float) -> None:
        """Lose all packets, as when a satellite is out of sight."""
        self._faded_until = time.monotonic() + seconds

    def stall(self, seconds: float) -> None:
        """Hold all packets, as a radio link does while it retransmits."""
        self._free_at = [max(free_at, time.monotonic() + seconds) for free_at in self._free_at]

    def kbps(self, direction: int, start: float, end: float) -> float:
        sizes = (size for when, way, size in self.capture if way == direction and start <= when < end)
        return sum(sizes) / (end - start) / 125

    def run(self) -> None:
        flying: list[deque[tuple[float, bytes]]] = [deque(), deque()]
        while self._running:
            wait = min([0.1, *(queue[0][0] - time.monotonic() for queue in flying if queue)])
            for end in select.select(self._ends, [], [], max(wait, 0))[0]:
                packet, now, way = os.read(end, 2048), time.monotonic(), self._ends.index(end)
                self.capture.append((now, way, len(packet)))
                blocked = self.blocks_udp and packet[_PROTOCOL_BYTE] == socket.IPPROTO_UDP
                if self._free_at[way] - now < _QUEUE_S and now >= self._faded_until and not blocked:
                    self._free_at[way] = max(self._free_at[way], now) + len(packet) * self._byte_s
                    self._lost[way] = self._random.random() < self._loss_after[self._lost[way]]
                    if not self._lost[way]:
                        flying[way].append((self._free_at[way] + self._delay_s, packet))
            for way, queue in enumerate(flying):
                while queue and queue[0][0] <= time.monotonic():
                    os.write(self._ends[1 - way], queue.popleft()[1])

    def stop(self) -> None:
        self._running = False


@dataclass
class Hosts:
    hub: list[str]
    """Put before a command to run it on the server's host. It reaches `HUB` there with no delay."""
    far: list[str]
    """The same for the host at the link's other end."""
    wire: Wire

    def readdress(self) -> None:
        """Give the far host another address, as a modem does that dials again. Its TCP connections die unannounced."""
        far, hub = self.far[-1], self.hub[-1]  # Each device has its namespace's name.
        _ip("-n", far, "address", "delete", FAR, "peer", HUB, "dev", far)
        _ip("-n", far, "address", "add", MOVED, "peer", HUB, "dev", far)
        _ip("-n", hub, "route", "add", MOVED, "dev", hub)


def _ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True)


@contextmanager
def hosts() -> Iterator[Hosts]:
    """The link starts with no limit and no delay."""
    with ExitStack() as stack:
        ends, prefixes = [], []
        for address, peer in ((FAR, HUB), (HUB, FAR)):
            name = f"codec{secrets.token_hex(4)}"
            _ip("netns", "add", name)
            stack.callback(_ip, "netns", "delete", name)
            ends.append(os.open("/dev/net/tun", os.O_RDWR))
            stack.callback(os.close, ends[-1])
            fcntl.ioctl(ends[-1], _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN_NO_PI))
            _ip("link", "set", name, "netns", name)
            _ip("-n", name, "address", "add", address, "peer", peer, "dev", name)
            _ip("-n", name, "link", "set", name, "addrgenmode", "none")  # IPv6 would look for routers on the link.
            for device in (name, "lo"):
                _ip("-n", name, "link", "set", device, "up")
            prefixes.append(["ip", "netns", "exec", name])
        wire = Wire(*ends)
        thread = threading.Thread(target=wire.run)
        thread.start()
        stack.callback(thread.join)
        stack.callback(wire.stop)
        yield Hosts(hub=prefixes[1], far=prefixes[0], wire=wire)


@contextmanager
def tls_proxy(folder: Path, prefix: Sequence[str], upstream_port: int, idle_s: int = 30) -> Iterator[Path]:
    """nginx at `https://HUB`, which cuts a socket that is idle for `idle_s`. Yields its certificate, to be trusted.

    It offers HTTP/2, as Caddy does. Without that, a browser loads the page on six connections, which close in mid-call.
    """
    key, certificate, config, pid = (folder / name for name in ("key.pem", "cert.pem", "nginx.conf", "nginx.pid"))
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "1",
    ]
    names = ["-subj", f"/CN={HUB}", "-addext", f"subjectAltName=IP:{HUB}"]
    subprocess.run([*request, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    config.write_text(f"""
        daemon off; master_process off; pid {pid}; error_log {folder}/nginx.log; events {{}}
        http {{ access_log {folder}/access.log; server {{
            listen {HUB}:443 ssl http2; ssl_protocols TLSv1.3;
            ssl_certificate {certificate}; ssl_certificate_key {key};
            location / {{
                proxy_pass http://127.0.0.1:{upstream_port}; proxy_http_version 1.1; proxy_buffering off;
                proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
                proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr;
                proxy_read_timeout {idle_s}s; proxy_send_timeout {idle_s}s;
        }} }} }}""")
    with subprocess.Popen([*prefix, "nginx", "-c", config]) as nginx:
        try:
            while not pid.exists():
                if nginx.poll() is not None:
                    raise SystemExit("nginx did not start")
                time.sleep(0.05)
            yield certificate
        finally:
            nginx.terminate()
