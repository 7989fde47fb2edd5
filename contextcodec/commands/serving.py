"""serve, token and demo."""

import gc
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from contextcodec.commands.options import (
    Bitrate,
    Device,
    ListDevices,
    Model,
    Seconds,
    ServerUrl,
    Source,
    Target,
    Token,
    wanted_model,
)
from contextcodec.server.settings import DEFAULT_HOST, DEFAULT_MAX_CALLERS, DEFAULT_MAX_SESSIONS, DEFAULT_PORT, Settings
from contextcodec.streaming.bundle import DEFAULT_BITRATE, DEFAULT_MODEL


def _secret() -> str:
    from contextcodec.server.access import load_secret

    return load_secret(Path(typer.get_app_dir("contextcodec")) / "secret")


def serve(
    host: Annotated[str, typer.Option(help="Anywhere but loopback, clients need the token.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
    model: Model = DEFAULT_MODEL,
    max_sessions: Annotated[int, typer.Option(min=1, max=10_000, help="Refuse any more.")] = DEFAULT_MAX_SESSIONS,
    max_callers: Annotated[int, typer.Option(min=1, help="In all rooms together.")] = DEFAULT_MAX_CALLERS,
    require_token: Annotated[bool, typer.Option("--require-token", help="On loopback too.")] = False,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="https://HOST", help="Let this site's pages connect. May be repeated.")
    ] = None,
) -> None:
    """Serve calls, and encode, decode and loopback sessions."""
    import logging

    from contextcodec.server.runner import Server

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    settings = Settings(
        _secret(), host, port, model, max_sessions, require_token, tuple(allow_origin or ()), max_callers=max_callers
    )
    server = Server(settings)
    note = "" if settings.trusts_own_machine else " (clients need the token that `contextcodec token` prints)"
    print(f"Listening on {server.url}{note}", file=sys.stderr)
    print(f"The call page is at {server.url.replace('ws', 'http', 1)}/", file=sys.stderr, flush=True)
    gc.freeze()  # Or each full collection would search all that was imported, and hold up every call.
    server.run()


def token() -> None:
    """Print the token that admits clients to this machine's server."""
    from contextcodec.server.access import access_token

    print(access_token(_secret()))


def demo(
    source: Source = None,
    target: Target = None,
    input_device: Device = None,
    output_device: Device = None,
    list_devices: ListDevices = False,
    seconds: Seconds = None,
    bitrate: Bitrate = DEFAULT_BITRATE,
    model: Model = DEFAULT_MODEL,
    server: ServerUrl = None,
    token: Token = None,
) -> None:
    """Start a server, and hear your own voice come back through it."""
    import asyncio
    import secrets

    from contextcodec.client import connect
    from contextcodec.client.console import Ends
    from contextcodec.client.demo import run_demo
    from contextcodec.server.access import access_token
    from contextcodec.server.runner import background_server

    ends = Ends(source, target, input_device, output_device)
    private = Settings(secrets.token_hex(), port=0, model=model, max_sessions=1, require_token=True)
    with nullcontext(server) if server else background_server(private) as url:
        token = token if server else access_token(private.secret)
        connection = connect(url, "loopback", bitrate=bitrate, model_id=wanted_model(model), token=token)
        asyncio.run(run_demo(ends, connection, seconds))
