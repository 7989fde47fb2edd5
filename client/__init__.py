"""The asyncio client, and the terminal demo."""

from contextcodec.client.session import Session, connect
from contextcodec.streaming.protocol import Close, Packet, SessionError

__all__ = ["Close", "Packet", "Session", "SessionError", "connect"]
