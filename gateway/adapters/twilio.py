"""Twilio Media Streams: one WebSocket for each call, with mu-law in JSON."""

import asyncio
import base64
import hmac
import json
import logging
import re
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Base64Bytes, BaseModel, Field, ValidationError
from websockets import Request
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from contextcodec.client.session import together
from contextcodec.gateway import config, signals
from contextcodec.gateway.adapters.streamed import StreamedLine
from contextcodec.gateway.legs import new_dial
from contextcodec.gateway.media.codecs import MU_LAW
from contextcodec.gateway.router import Router
from contextcodec.streaming.errors import CodecError

logger = logging.getLogger("contextcodec.gateway")

_START_S, _SILENT_S = 10, 60
_MAX_UNSENT = 50
"""Packets of 20 ms. Any more are dropped, since Twilio would play them late."""


class _Format(BaseModel):
    encoding: Literal["audio/x-mulaw"]
    rate: Literal[8000] = Field(alias="sampleRate")


class _Start(BaseModel):
    stream: str = Field(alias="streamSid")
    parameters: dict[str, str] = Field(alias="customParameters", default={})
    media_format: _Format = Field(alias="mediaFormat")


class _Media(BaseModel):
    track: str = "inbound"
    payload: Base64Bytes


class _Key(BaseModel):
    digit: str


class _Event(BaseModel):
    event: str
    start: _Start | None = None
    media: _Media | None = None
    dtmf: _Key | None = None


def is_signed(settings: config.Twilio, request: Request) -> bool:
    """Twilio signs the public URL, which a proxy hides from us. It may add a slash to it."""
    given, url = ",".join(request.headers.get_all("X-Twilio-Signature")), settings.url.rstrip("/")
    digests = (hmac.digest(settings.auth_token.encode(), signed.encode(), "sha1") for signed in (url, f"{url}/"))
    return request.path.rstrip("/") == urlsplit(url).path and any(
        hmac.compare_digest(base64.b64encode(digest), given.encode(errors="replace")) for digest in digests
    )


async def serve(name: str, router: Router, socket: ServerConnection) -> None:
    outbox: asyncio.Queue[bytes | None] = asyncio.Queue()

    def send(payload: bytes) -> None:
        if outbox.qsize() < _MAX_UNSENT:
            outbox.put_nowait(payload)

    line = StreamedLine(MU_LAW, send, close=lambda: outbox.put_nowait(None))
    with suppress(ConnectionClosed, TimeoutError):
        try:
            async with asyncio.timeout(_START_S):
                while not (start := (await _receive(socket)).start):
                    pass
            number, caller = (start.parameters.get(key, "") for key in ("number", "caller"))
            if not re.fullmatch(signals.NUMBER, number):
                raise CodecError('the stream needs <Parameter name="number"> with the number to dial')
            router.place(name, line, new_dial(number, caller))
            await together(_read(socket, line), _write(socket, outbox, start.stream))
        except CodecError as error:
            logger.warning("twilio %s closed a stream: %s", name, error)
        finally:
            line.tell(signals.NORMAL)


async def _receive(socket: ServerConnection) -> _Event:
    try:
        async with asyncio.timeout(_SILENT_S):
            return _Event.model_validate_json(await socket.recv())
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "its start"
        raise CodecError(f"a message is malformed at {place}") from error


async def _read(socket: ServerConnection, line: StreamedLine) -> None:
    while (event := await _receive(socket)).event != "stop":
        if event.media and event.media.track == "inbound" and event.media.payload:
            line.buffer.append(event.media.payload)
        elif event.dtmf:
            line.press(event.dtmf.digit)
    line.tell(signals.NORMAL)


async def _write(socket: ServerConnection, outbox: asyncio.Queue[bytes | None], stream: str) -> None:
    while payload := await outbox.get():
        media = {"payload": base64.b64encode(payload).decode()}
        await socket.send(json.dumps({"event": "media", "streamSid": stream, "media": media}))
    await socket.close()
