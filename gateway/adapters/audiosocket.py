"""Asterisk's AudioSocket: one TCP connection for each call, with messages of a type, a length and a payload."""

import asyncio
import logging
import struct
from contextlib import closing, suppress

from contextcodec.gateway import config, signals
from contextcodec.gateway.adapters.streamed import StreamedLine
from contextcodec.gateway.legs import new_dial
from contextcodec.gateway.media.codecs import NARROW, WIDE, Linear
from contextcodec.gateway.media.jitter import PacketBuffer
from contextcodec.gateway.router import Router
from contextcodec.streaming.errors import CodecError

logger = logging.getLogger("contextcodec.gateway")

_HEADER = struct.Struct(">BH")
_HANG_UP, _UUID, _KEY, _ERROR = 0x00, 0x01, 0x03, 0xFF
_RATES = {0x10: NARROW, 0x12: WIDE}
_KINDS = {rate: kind for kind, rate in _RATES.items()}
_AUDIO = range(0x10, 0x19)
_GREETING_S = 5
_MAX_UNSENT = 64_000
"""Bytes. Asterisk reads as fast as we write, so this many mean that it is gone."""


async def serve(
    name: str, settings: config.AudioSocket, router: Router, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    def send(payload: bytes) -> None:
        if writer.transport.get_write_buffer_size() > _MAX_UNSENT:
            writer.transport.abort()
        elif not writer.is_closing():  # Asterisk drops a call whose header and payload come apart.
            writer.write(_HEADER.pack(_KINDS[line.rate], len(payload)) + payload)

    def hang_up() -> None:
        if not writer.is_closing():
            writer.write(_HEADER.pack(_HANG_UP, 0))
        writer.close()

    line, host = StreamedLine(Linear(NARROW), send, hang_up), (writer.get_extra_info("peername") or [""])[0]
    with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
        try:
            if host != settings.address.host:
                raise CodecError(f"{host} is not its address")
            async with asyncio.timeout(_GREETING_S):
                if (await _read(reader))[0] != _UUID:
                    raise CodecError("the first message must be a UUID")
            router.place(name, line, new_dial(settings.number))
            while (message := await _read(reader))[0] not in (_HANG_UP, _ERROR):
                _deliver(line, *message)
        except CodecError as error:
            logger.warning("audiosocket %s closed a connection: %s", name, error)
        finally:
            line.tell(signals.NORMAL)


async def _read(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    kind, size = _HEADER.unpack(await reader.readexactly(_HEADER.size))
    return kind, await reader.readexactly(size)


def _deliver(line: StreamedLine, kind: int, payload: bytes) -> None:
    if kind == _KEY:
        line.press(payload.decode("latin-1"))
    elif kind in _AUDIO and payload:
        if kind not in _RATES or len(payload) % 2:
            raise CodecError("the audio must be 16-bit samples at 8 or 16 kHz: dial with c(slin) or c(slin16)")
        if _RATES[kind] != line.rate:
            line.buffer = PacketBuffer(Linear(_RATES[kind]))
        line.buffer.append(payload)
