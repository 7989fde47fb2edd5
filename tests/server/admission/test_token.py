"""`contextcodec serve` as it comes: who gets in, and where its token shows."""

import os
import pickle
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest
from websockets.asyncio.server import serve

from contextcodec.client import Close, SessionError
from contextcodec.client.local_servers import config_folder
from contextcodec.streaming.protocol import parse
from tests.deploy.programs import Program, Replica, free_address
from tests.support import COMMAND, TOKEN, exchange, http_get, needs, run_command

NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen {address};
        location / {{
            proxy_pass http://{upstream};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }}
    }}
}}
"""


class Nginx(Program):
    """With what its manual gives for WebSockets, and no more."""

    def __init__(self, folder, upstream):
        address = free_address()
        self.url = f"ws://{address}"
        (folder / "nginx.conf").write_text(NGINX.format(folder=folder, address=address, upstream=upstream))
        super().__init__(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log")

    def ready(self):
        return http_get(self.url, "/healthz")[0] == 200


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    with Replica(tmp_path_factory.mktemp("replica")) as running:
        yield running


@needs("nginx")
async def test_a_stranger_who_comes_through_nginx_needs_the_token(replica, tmp_path, speech):
    with Nginx(tmp_path, replica.address) as nginx:
        assert [http_get(nginx.url, path, {})[0] for path in ("/metrics", "/dashboard/data")] == [401, 401]
        with pytest.raises(SessionError) as refused:
            await exchange(nginx.url, "loopback", [speech])
        assert refused.value.code is Close.UNAUTHORISED
        assert len((await exchange(nginx.url, "loopback", [speech], token=TOKEN))[0]) == len(speech)


async def test_our_clients_on_the_same_machine_find_the_token(replica, recording, tmp_path, speech, monkeypatch):
    monkeypatch.delenv("CONTEXTCODEC_SECRET")
    for url in (replica.url, replica.url.replace("127.0.0.1", "localhost")):
        assert len((await exchange(url, "loopback", [speech]))[0]) == len(speech)
    run_command("roundtrip", recording, tmp_path / "a.wav", "--server", replica.url)
    ends = ["--input", recording, "--output", tmp_path / "b.wav", "--seconds", 0.2]
    run_command("demo", "--server", replica.url, *ends)
    assert b"Share this link" in run_command("call", replica.url, *ends).stderr


async def test_another_user_does_not_find_it_but_can_use_the_printed_link(replica, tmp_path, speech, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(SessionError, match="token is missing"):
        await exchange(replica.url, "loopback", [speech])
    link = re.search(r"http://\S+/#token=\S+", replica.output.read_text())[0]
    assert len((await exchange(link, "loopback", [speech]))[0]) == len(speech)


async def test_whoever_takes_a_dead_servers_port_is_not_sent_its_token(tmp_path):
    async def stranger(connection):
        hellos.append(parse(await connection.recv()))

    with Replica(tmp_path) as killed:
        [note] = (path for path in _notes() if path.name == killed.address.partition(":")[2])
    assert note.stat().st_mode & 0o077 == 0
    hellos = []
    for pid in (killed.process.pid, os.getppid()):  # The second is as if the number had gone to another process.
        note.write_text(f"{pid} {TOKEN}")
        async with serve(stranger, *killed.address.split(":")):
            with pytest.raises(SessionError):
                await exchange(killed.url, "loopback", [])
    assert [hello.token for hello in hellos] == [None, None]


def _notes():
    return list(config_folder().glob("servers/*"))


@contextmanager
def _output_of_serve(*flags, **env):
    """Its URL, and a list that gets its standard output and its log once it has stopped."""
    command, streams = [*COMMAND, "serve", "--port", "0", *flags], []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as server:
        try:
            first = server.stderr.readline()
            url = first.split()[2].replace("0.0.0.0", "127.0.0.1")
            assert http_get(url, "/healthz")[0] == 200
            yield url, streams
        finally:
            server.send_signal(signal.SIGTERM)
        streams += [server.stdout.read(), first + server.stderr.read()]


@pytest.mark.parametrize(
    ("flags", "env", "status", "printed"),
    [
        ([], {}, 401, True),
        (["--no-token"], {}, 200, False),
        (["--require-token"], {"CONTEXTCODEC_NO_TOKEN": "1"}, 401, True),
        (["--host", "0.0.0.0"], {}, 401, False),
        ([], {"JOURNAL_STREAM": "8:1"}, 401, False),
    ],
)
def test_the_link_is_printed_for_a_person_and_never_logged(flags, env, status, printed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("JOURNAL_STREAM", raising=False)
    with _output_of_serve(*flags, **env) as (url, streams):
        assert http_get(url, "/metrics", {})[0] == status
        assert len(_notes()) == 1
    assert [TOKEN in text for text in streams] == [printed, False]
    assert _notes() == []


@pytest.mark.parametrize(
    "address",
    ["ws://{}/#token=SECRET", "http://{}/#token=SECRET", "ws://{}/?token=SECRET", "ws://me:SECRET@{}", "{}#SECRET"],
)
def test_no_error_repeats_a_token(address, recording, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server = address.format(f"127.0.0.1:{unheard.getsockname()[1]}")
        error = run_command("roundtrip", recording, tmp_path / "a.wav", "--server", server, status=1).stderr
    assert b"127.0.0.1" in error
    assert b"SECRET" not in error


def test_a_refusal_can_cross_between_processes():
    error = pickle.loads(pickle.dumps(SessionError(Close.BUSY, "full; retry in 2 s")))
    assert (type(error), error.code, str(error)) == (SessionError, Close.BUSY, "full; retry in 2 s")
