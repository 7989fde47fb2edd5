"""call."""

import dataclasses
from typing import Annotated

import typer

from contextcodec.commands.options import Device, ListDevices, Model, Seconds, Source, Target, Token
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.call.profiles import BY_NAME
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, find_bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.limits import MAX_DEPTH

_AUTO = "auto"


def call(
    url: Annotated[str, typer.Argument(help="A room's link, or a server's address for a new room.")],
    name: Annotated[str, typer.Option(help="What the others see.")] = "Guest",
    echo: Annotated[bool, typer.Option("--echo", help="Hear yourself through that server.")] = False,
    source: Source = None,
    target: Target = None,
    input_device: Device = None,
    output_device: Device = None,
    list_devices: ListDevices = False,
    push_to_talk: Annotated[bool, typer.Option("--push-to-talk", help="Muted unless space is held.")] = False,
    profile: Annotated[str, typer.Option(metavar="|".join([_AUTO, *BY_NAME]), help="The link profile.")] = _AUTO,
    redundancy: Annotated[
        int | None,
        typer.Option(min=0, max=MAX_DEPTH, help="Earlier packets that each datagram repeats. It follows the loss."),
    ] = None,
    seconds: Seconds = None,
    bitrate: Annotated[int | None, typer.Option(help="Bits a second, 500 or 1000. It follows the links.")] = None,
    model: Model = DEFAULT_MODEL,
    token: Token = None,
) -> None:
    """Talk in a room, with browsers and other terminals."""
    import asyncio

    from contextcodec.client.call import Call
    from contextcodec.client.local_servers import with_own_pin
    from contextcodec.client.terminal.call import run_call
    from contextcodec.client.terminal.console import Ends, say

    if profile not in (_AUTO, *BY_NAME):
        raise CodecError(f"the profile must be one of {_AUTO}, {', '.join(BY_NAME)}, not {profile!r}")
    ends, invite, bundle = Ends(source, target, input_device, output_device), parse_invite(url), find_bundle(model)
    invite = dataclasses.replace(invite, token=invite.token or token)
    conversation = Call(with_own_pin(invite.echo if echo else invite), bundle, name, bitrate, say)
    conversation.set_profile(BY_NAME.get(profile))
    conversation.set_redundancy(redundancy)
    asyncio.run(run_call(conversation, ends, bundle.manifest.bitrates, seconds, push_to_talk))
