"""Real servers, Caddy, nginx and Prometheus on loopback, run from the files in deploy/."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
import time
import urllib.parse
from contextlib import suppress
from pathlib import Path

import yaml
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from contextcodec.client.trust import pin_of
from contextcodec.server.transport.authority import make_authority
from contextcodec.server.transport.certificates import new_key
from tests.support import COMMAND, SECRET, TOKEN, http_get

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
_given = set()


def free_address():
    """A server takes the next number too, for UDP."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            if (port := probe.getsockname()[1]) not in _given:
                _given.update((port - 1, port, port + 1))
                return f"127.0.0.1:{port}"


def until(check, patience_s=60):
    """The first true answer. A program that is not listening yet has given none."""
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        with suppress(OSError):
            if answer := check():
                return answer
        time.sleep(0.05)
    raise TimeoutError(f"never true: {check}")


class Program:
    def __init__(self, command, log, env=None):
        self.log, self._command, self._env = log, command, os.environ | (env or {})
        self.output = log.with_suffix(".out")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self):
        with self.log.open("a") as log, self.output.open("a") as output:
            self.process = subprocess.Popen(self._command, env=self._env, stdout=output, stderr=log)
        try:
            until(lambda: self.process.poll() is not None or self.ready())
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.stop(signal.SIGKILL)
            raise

    def stop(self, number):
        self.process.send_signal(number)
        return self.process.wait(60)


class Replica(Program):
    """Its settings come from the environment, as in a container."""

    def __init__(self, folder, address=None, **settings):
        self.address = address or free_address()
        self.url, port = f"ws://{self.address}", self.address.partition(":")[2]
        settings |= {"secret": SECRET, "port": port}
        env = {f"CONTEXTCODEC_{name.upper()}": str(value) for name, value in settings.items()}
        super().__init__([*COMMAND, "serve"], folder / f"replica-{port}.log", env)

    def ready(self):
        return http_get(self.url, "/readyz")[0] == 200

    def status(self):
        return json.loads(http_get(self.url, "/dashboard/data")[1])

    def calls_logged(self):
        lines = [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")]
        return [line for line in lines if line["event"] == "call ended"]


def replicas(folder):
    addresses = [free_address(), free_address()]
    return [Replica(folder, address, peer=" ".join(addresses)) for address in addresses]


class Caddy(Program):
    """With a certificate of its own making, which nothing but `certificate` is asked to trust."""

    def __init__(self, folder, first, second, domain="localhost"):
        """It listens on 127.0.0.1. With another address as its `domain`, it is as if behind NAT."""
        self.port, self._domain = int(free_address().partition(":")[2]), domain
        self.url, self._file = f"https://{domain}:{self.port}", folder / "Caddyfile"
        self.certificate = folder / "caddy" / "pki" / "authorities" / "local" / "root.crt"
        options = [f"admin {free_address()}", "default_bind 127.0.0.1", "auto_https disable_redirects"]
        options += [f"https_port {self.port}", "local_certs", "skip_install_trust"]
        self._file.write_text((DEPLOY / "caddy" / "Caddyfile").read_text().replace("{", "\n".join(["{", *options]), 1))
        env = {"DOMAIN": domain, "REPLICA_1": first.address, "REPLICA_2": second.address}
        env |= {"XDG_DATA_HOME": str(folder), "XDG_CONFIG_HOME": str(folder)}
        super().__init__(["caddy", "run", "--config", self._file], folder / "caddy.log", env)

    def ready(self):
        context = ssl.create_default_context(cafile=self.certificate)
        with socket.create_connection(("127.0.0.1", self.port), 5) as plain:
            context.wrap_socket(plain, server_hostname=self._domain).close()
        return True

    def reload(self):
        command = ["caddy", "reload", "--force", "--config", self._file]
        subprocess.run(command, env=self._env, capture_output=True, check=True)


class Nginx(Program):
    """The guide's block, with this machine's addresses and a certificate for 127.0.0.1 that `pin` names."""

    def __init__(self, folder, upstream):
        address = free_address()
        self.url, key = f"https://{address}", new_key()
        [leaf, *_] = make_authority(key.public_key(), ["127.0.0.1"], time.time()).leaves
        self.pin, self._address = pin_of(leaf), ("127.0.0.1", int(address.partition(":")[2]))
        (folder / "fullchain.pem").write_bytes(leaf.public_bytes(Encoding.PEM))
        (folder / "privkey.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        [block] = re.findall(r"(?s)```nginx\n(.*?)```", (ROOT / "docs" / "guides" / "service.md").read_text())
        ours = {"listen 443": f"listen {address}", "/etc/letsencrypt/live/calls.example": folder}
        for theirs, value in (ours | {"127.0.0.1:8000": upstream.address}).items():
            assert theirs in block
            block = block.replace(theirs, str(value))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        start = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
        (folder / "nginx.conf").write_text(f"{start} http {{ access_log off; {paths}\n{block}}}")
        super().__init__(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log")

    def ready(self):
        return ssl.get_server_certificate(self._address)


class Prometheus(Program):
    """deploy/'s configuration, with this machine's addresses and a scrape each second."""

    def __init__(self, folder, *targets):
        config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
        config["global"]["scrape_interval"] = "1s"
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        [job] = config["scrape_configs"]
        job["authorization"]["credentials_file"] = str(folder / "token")
        job["static_configs"] = [{"targets": [target.address for target in targets]}]
        (folder / "token").write_text(TOKEN + "\n")
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self._address = free_address()
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
        super().__init__(["prometheus", *flags, f"--web.listen-address={self._address}"], folder / "prometheus.log")

    def ready(self):
        return http_get(f"ws://{self._address}", "/-/ready")[0] == 200

    def values(self, query):
        """The answer to a query, with Grafana's variables filled in."""
        query = query.replace("$instance", ".+").replace("$__rate_interval", "10s")
        status, body = http_get(f"ws://{self._address}", f"/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        assert status == 200, body
        return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]


def grafana_queries():
    """By the panel's title and the line's name."""
    panels = json.loads((DEPLOY / "grafana" / "dashboards" / "contextcodec.json").read_text())["panels"]
    return {(panel["title"], line["legendFormat"]): line["expr"] for panel in panels for line in panel["targets"]}
