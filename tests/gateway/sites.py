"""Real gateways, SIPp and baresip as processes, for the tests and the benchmarks. Only loopback is assumed."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import COMMAND, http_get
from tests.support import SECRET as SERVER_SECRET

LOOPBACK = "127.0.0.1"
SECRET = "the-secret-of-a-trunk"
SCENARIOS = Path(__file__).with_name("sipp")
_CONFIG = """
{top}
sip = {{ listen = "127.0.0.1:{sip}", first_rtp_port = {rtp}, last_rtp_port = {last_rtp} }}
peer.pbx.address = "127.0.0.1"
peer.phone.address = "127.0.0.1:{phone}"
dashboard.listen = "127.0.0.1:{dashboard}"
route = [{{ from = ["pbx", "phone"], number = "2XX", to = "far" }}, {{ from = "far", number = "2XX", to = "phone" }}]
{link}
"""


def free_ports(count):
    """Ports that are free for TCP and UDP alike, with the next two, which SIPp and baresip take for themselves."""
    found = []
    with ExitStack() as stack:
        while len(found) < count:
            port = stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1]
            try:
                for step in range(3):
                    stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((LOOPBACK, port + step))
            except OSError:
                continue
            found.append(port)
    return found


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def make_certificate(folder, host=LOOPBACK):
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"]
    names = ["-subj", "/CN=gateway", "-addext", f"subjectAltName=IP:{host}"]
    files = ["-keyout", "gateway.key", "-out", "gateway.pem"]
    subprocess.run(["openssl", "req", *kind, *names, *files], cwd=folder, check=True, capture_output=True)


@contextmanager
def process(command, log, **options):
    with log.open("wb") as output:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(10)
        finally:
            child.kill()


@dataclass
class Site:
    sip: int
    phone: int
    """The port of the phone that the gateway calls."""
    dashboard: int
    log: Path
    gateway: subprocess.Popen

    @property
    def url(self):
        return f"ws://{LOOPBACK}:{self.dashboard}"

    def has_logged(self, text):
        assert self.gateway.poll() is None, self.log.read_text()
        return text in self.log.read_text()

    def status(self):
        return json.loads(http_get(self.url, "/dashboard/data")[1])


@contextmanager
def two_sites(folder, *, top="", trunk="", host=LOOPBACK, prefixes=((), ()), proxy=None):
    """The first site connects to the second over TLS, at `host`. `prefixes` go before their commands.

    A `proxy` does the TLS on port 443. It takes the folder, a prefix and the port, and yields its certificate.
    """
    port, *ports = free_ports(7)
    with ExitStack() as stack:
        if proxy:
            url, trust = f"wss://{host}", stack.enter_context(proxy(folder, prefixes[1], port))
            listener = f'listen = "{LOOPBACK}:{port}", datagrams = "{host}:{port}"'
        else:
            make_certificate(folder, host)
            url, trust = f"wss://{host}:{port}", "gateway.pem"
            listener = f'listen = "{host}:{port}", certificate = "gateway.pem", key = "gateway.key"'
        common = f'[trunk.far]\nsecret = "{SECRET}"\n{trunk}'
        links = f'{common}\nurl = "{url}"\ntrust = "{trust}"', f"websocket = {{ {listener} }}\n{common}"
        sites = []
        for at, (link, prefix) in enumerate(zip(links, prefixes, strict=True)):
            sip, phone, dashboard = ports[3 * at : 3 * at + 3]
            path, log, rtp = folder / f"site{at}.toml", folder / f"site{at}.log", 20000 + 4000 * at
            numbers = {"sip": sip, "phone": phone, "dashboard": dashboard, "rtp": rtp, "last_rtp": rtp + 3999}
            path.write_text(_CONFIG.format(top=top, link=link, **numbers))
            environment = os.environ | {"CONTEXTCODEC_SECRET": SERVER_SECRET}  # For the dashboard's token.
            gateway = stack.enter_context(process([*prefix, *COMMAND, "gateway", path], log, env=environment))
            sites.append(Site(sip, phone, dashboard, log, gateway))
        wait_for(lambda: all(site.has_logged("trunk far is up") for site in sites), 120)
        yield sites


def sipp(scenario, port, *options):
    """The command for a scenario of ours, or for SIPp's own `uac` or `uas`."""
    media, control = free_ports(2)
    which = ["-sn", scenario] if scenario in ("uac", "uas") else ["-sf", SCENARIOS / f"{scenario}.xml"]
    ports = ["-i", LOOPBACK, "-bind_local", "-p", port, "-mi", LOOPBACK, "-mp", media, "-ci", LOOPBACK, "-cp", control]
    return [str(word) for word in ("sipp", *which, *ports, "-nostdin", "-timeout_error", *options)]


def run_sipp(folder, sites, caller, callee, *options, calls=1, seconds=30, caller_options=()):
    """Calls from the first site to the second. SIPp's status is 0 only if every one of them passed."""
    common = ["-m", calls, "-timeout", seconds, *options]
    with ExitStack() as stack:
        sides = {}
        if callee:
            sides["callee"] = stack.enter_context(process(sipp(callee, sites[1].phone, *common), folder / "callee.log"))
            wait_for(lambda: f":{sites[1].phone:04X} " in Path("/proc/net/udp").read_text())
        command = sipp(caller, sites[0].phone, *common, *caller_options, "-s", 201, f"{LOOPBACK}:{sites[0].sip}")
        sides["caller"] = stack.enter_context(process(command, folder / "caller.log"))
        for name, side in sides.items():
            assert side.wait(seconds + 10) == 0, (folder / f"{name}.log").read_text()[-3000:]


class Softphone:
    """baresip, which plays a WAV file into its calls and records what it hears. It has no account and no DNS."""

    def __init__(self, folder, control):
        self._folder, self._control, self._unread = folder, control, b""

    def command(self, name, parameters=""):
        text = json.dumps({"command": name, "params": parameters})
        self._control.sendall(f"{len(text)}:{text},".encode())

    def expect(self, kind):
        """The next event of this type."""
        while True:
            size, colon, rest = self._unread.partition(b":")
            if colon and len(rest) > int(size):
                event, self._unread = json.loads(rest[: int(size)]), rest[int(size) + 1 :]
                if event.get("type") == kind:
                    return event
                assert event.get("type") != "CALL_CLOSED", event
            else:
                data = self._control.recv(4096)
                assert data, (self._folder / "log").read_text()
                self._unread += data

    def recording(self):
        return max(self._folder.glob("dump-*-dec.wav"))


@contextmanager
def softphone(folder, port, source, codec="PCMU"):
    """`source` must have the codec's sample rate."""
    folder.mkdir()
    (control,) = free_ports(1)
    modules = ("g711", "g722", "aufile", "aubridge", "sndfile")
    settings = [
        f"sip_listen {LOOPBACK}:{port}",
        f"net_interface {LOOPBACK}",
        f"dns_server {LOOPBACK}:{control}",
        f"ctrl_tcp_listen {LOOPBACK}:{control}",
        f"audio_source aufile,{source}",
        "audio_player aubridge,speaker",
        "audio_alert aubridge,bell",
        f"snd_path {folder}",
        "module_path /usr/lib/baresip/modules",
        *(f"module {name}.so" for name in modules),
        *(f"module_app {name}.so" for name in ("account", "menu", "ctrl_tcp")),
    ]
    (folder / "config").write_text("\n".join(settings) + "\n")
    rate = 16000 if codec == "G722" else 8000
    (folder / "accounts").write_text(f'"Desk" <sip:201@{LOOPBACK}:{port}>;regint=0;audio_codecs={codec}/{rate}/1\n')

    def connect():
        try:
            return socket.create_connection((LOOPBACK, control), timeout=30)
        except ConnectionRefusedError:
            return None

    with process(["baresip", "-4", "-f", folder], folder / "log"), closing(wait_for(connect)) as connection:
        yield Softphone(folder, connection)
