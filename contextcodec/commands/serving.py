"""serve, token, link and demo."""

import gc
import os
import re
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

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
from contextcodec.server.settings import Https, Settings, public_name
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL
from contextcodec.streaming.errors import CodecError


def own_secret() -> str:
    """For a server, which makes one if there is none."""
    from contextcodec.client.local_servers import config_folder
    from contextcodec.server.admission.auth import load_secret

    return load_secret(config_folder() / "secret")


def _servers_secret() -> str:
    """For a command that speaks for a server. With any other secret, what it printed would admit nobody."""
    from contextcodec.client.local_servers import config_folder, running_tokens
    from contextcodec.server.admission.auth import SECRET_VARIABLE, access_token

    if SECRET_VARIABLE in os.environ:
        return own_secret()
    path, running = config_folder() / "secret", running_tokens()
    advice = f"Run this where the server runs, as its user and with its {SECRET_VARIABLE} if it has one"
    if running and not (path.exists() and access_token(own_secret()) in running.values()):
        raise CodecError(f"the server on port {min(running)} was given its secret: set {SECRET_VARIABLE} to the same")
    if not path.exists():
        raise CodecError(f"no server has kept a secret in {path}. {advice}, or start `contextcodec serve` first")
    return own_secret()


_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _setting(name: str, text: str, **details: Any) -> Any:
    """An option that the environment may also give: `--max-callers` is CONTEXTCODEC_MAX_CALLERS."""
    variable = f"CONTEXTCODEC_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=text, envvar=variable, **details)


def _seconds(duration: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5})([smhd])", duration)):
        raise CodecError(f"a lifetime is a whole number and s, m, h or d, such as 90m, unlike {duration!r}")
    return int(found[1]) * _UNITS_S[found[2]]


_LINK_LIFETIME = f"{Settings.link_lifetime_s // _UNITS_S['d']}d"
LinkLifetime = Annotated[str, _setting("link-lifetime", "How long a new room link admits.", metavar="30m|12h|7d")]


def serve(
    host: Annotated[
        str | None,
        _setting("host", "0.0.0.0 takes callers from other machines.  [default: 127.0.0.1, or 0.0.0.0 with --https]"),
    ] = None,
    port: Annotated[int, _setting("port", "0 takes any free port.", min=0, max=65535)] = Settings.port,
    https: Annotated[bool, _setting("https", "Serve other machines over TLS, with a certificate made here.")] = False,
    https_name: Annotated[
        list[str] | None,
        _setting("https-name", "A further name or address for HTTPS. May be repeated.", metavar="HOST"),
    ] = None,
    certificate: Annotated[
        Path | None, _setting("certificate", "Serve HTTPS with this one, and its chain.", metavar="PEM")
    ] = None,
    key: Annotated[Path | None, _setting("key", "The certificate's private key.", metavar="PEM")] = None,
    model: Annotated[str, _setting("model", "A shipped model, or a bundle.", metavar="NAME|PATH")] = Settings.model,
    max_sessions: Annotated[
        int, _setting("max-sessions", "Refuse any more, whatever the load.", min=1, max=10_000)
    ] = Settings.max_sessions,
    max_callers: Annotated[int, _setting("max-callers", "In all rooms together.", min=1)] = Settings.max_callers,
    max_client_connections: Annotated[
        int, _setting("max-client-connections", "From one address.", min=1)
    ] = Settings.max_client_connections,
    max_client_rooms: Annotated[
        int, _setting("max-client-rooms", "For one address to be in.", min=1)
    ] = Settings.max_client_rooms,
    no_token: Annotated[bool, _setting("no-token", "Admit whatever reaches a loopback server.")] = False,
    require_token: Annotated[bool, _setting("require-token", "The default. It overrides --no-token.")] = False,
    allow_origin: Annotated[
        list[str] | None,
        _setting("allow-origin", "Let this site's pages connect. May be repeated.", metavar="https://HOST"),
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None,
        _setting("trusted-proxy", "Believe its X-Forwarded-For. May be repeated.", metavar="ADDRESS[/BITS]"),
    ] = None,
    peer: Annotated[
        list[str] | None, _setting("peer", "A replica, or a name for several. May be repeated.", metavar="HOST:PORT")
    ] = None,
    udp_port: Annotated[
        int,
        _setting("udp-port", "For speech, with the next one too. 0 is --port.", min=0, max=65534, show_default=False),
    ] = Settings.udp_port,
    udp_host: Annotated[
        str | None, _setting("udp-host", "Where callers reach those ports, if not through the proxy's name.")
    ] = None,
    no_udp: Annotated[bool, _setting("no-udp", "Keep all speech on WebSockets.")] = False,
    link_lifetime: LinkLifetime = _LINK_LIFETIME,
    drain_seconds: Annotated[
        int, _setting("drain-seconds", "How long SIGTERM waits for calls to leave.", min=0)
    ] = Settings.drain_timeout_s,
) -> None:
    """Serve calls, and encode, decode and loopback sessions."""
    from contextcodec.client.local_servers import config_folder, publish_pin, publish_token
    from contextcodec.commands.announce import announce
    from contextcodec.server.admission.auth import access_token
    from contextcodec.server.monitoring.logs import log_to_stderr
    from contextcodec.server.runner import Server

    log_to_stderr()
    names = tuple(map(public_name, https_name or ()))
    tls = Https(config_folder() / "https", names, certificate, key) if https or names or certificate or key else None
    settings = Settings(
        own_secret(),
        ("0.0.0.0" if tls else Settings.host) if host is None else host,
        port,
        model,
        max_sessions=max_sessions,
        max_callers=max_callers,
        max_client_connections=max_client_connections,
        max_client_rooms=max_client_rooms,
        require_token=require_token or not no_token,
        allowed_origins=tuple(allow_origin or ()),
        trusted_proxies=tuple(trusted_proxy or Settings.trusted_proxies),
        peers=tuple(peer or ()),
        datagrams=not no_udp,
        udp_port=udp_port,
        udp_host=udp_host,
        rules_folder=config_folder() / "rooms",
        link_lifetime_s=_seconds(link_lifetime),
        drain_timeout_s=drain_seconds,
        https=tls,
    )
    server, own_token = Server(settings), access_token(settings.secret)
    publish_pin(
        server.port, server.tls.pin if server.tls else None, [settings.host, *server.tls.names] if server.tls else ()
    )
    with publish_token(server.port, own_token):
        announce(server.url, server.port, server.tls, settings, own_token)
        gc.freeze()  # Or each full collection would search all that was imported, and hold up every call.
        server.run()


def token() -> None:
    """Print the token that admits clients to this machine's server."""
    from contextcodec.server.admission.auth import access_token

    print(access_token(_servers_secret()))


def link(
    url: Annotated[str, typer.Argument(help="The server's address as guests reach it, or a room's link to renew.")],
    link_lifetime: LinkLifetime = _LINK_LIFETIME,
) -> None:
    """Print a link that admits to one room of this machine's server, until it expires."""
    import dataclasses
    import time

    from contextcodec.client.local_servers import config_folder, own_pin
    from contextcodec.commands.announce import show_code
    from contextcodec.server.admission.passes import make_pass_key, read_pass_key
    from contextcodec.server.rooms.rules import Ledger
    from contextcodec.streaming.call.invite import parse_invite

    room, secret = parse_invite(url), _servers_secret()
    if urlsplit(room.page).hostname in ("0.0.0.0", "::"):
        raise CodecError("no guest can reach that address: give the one of the call page, which `serve` printed")
    if (pin := room.pin or own_pin(room)) and not room.secure:
        raise CodecError(f"that port was last served with --https: give https://{room.server}")
    # A link that a host has replaced is renewed as the one that replaced it.
    rules = Ledger(Settings(secret, rules_folder=config_folder() / "rooms")).find(room.room)
    generation = max(rules.generation, read_pass_key(secret, room.room, room.key or "")[0])
    key = make_pass_key(secret, room.room, generation, int(time.time()) + _seconds(link_lifetime))
    print(page := dataclasses.replace(room, key=key, pin=pin).page)
    if sys.stdout.isatty():
        show_code(page)


def demo(
    source: Source = None,
    target: Target = None,
    input_device: Device = None,
    output_device: Device = None,
    list_devices: ListDevices = False,
    seconds: Seconds = None,
    bitrate: Bitrate = None,
    model: Model = DEFAULT_MODEL,
    server: ServerUrl = None,
    token: Token = None,
) -> None:
    """Start a server, and hear your own voice come back through it."""
    import asyncio
    import secrets

    from contextcodec.client import connect
    from contextcodec.client.terminal.console import Ends
    from contextcodec.client.terminal.demo import run_demo
    from contextcodec.server.admission.auth import access_token
    from contextcodec.server.runner import background_server

    ends = Ends(source, target, input_device, output_device)
    private = Settings(secrets.token_hex(), port=0, model=model, max_sessions=1)
    with nullcontext(server) if server else background_server(private) as url:
        token = token if server else access_token(private.secret)
        dial = partial(connect, url, "loopback", bitrate=bitrate, model_id=wanted_model(model), token=token)
        asyncio.run(run_demo(ends, dial, seconds))
