"""A call in a room, for any source and sink of audio."""

import asyncio
from collections.abc import Callable

from contextcodec.client.connection import Connection, Event
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.bundle import DEFAULT_BITRATE, Bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.links import ECHO, RoomLink
from contextcodec.streaming.mixer import Mixer
from contextcodec.streaming.profiles import Profile
from contextcodec.streaming.protocol import MAX_NAME_LENGTH, Caller, Close, Joined, Left, SessionError
from contextcodec.streaming.talker import Talker


class Call:
    """Give `capture` the microphone's samples, and take `mixer.tick()` for each 10 ms of the speaker's."""

    def __init__(
        self,
        link: RoomLink,
        bundle: Bundle,
        name: str = "",
        bitrate: int = DEFAULT_BITRATE,
        on_news: Callable[[str], None] = lambda _line: None,
    ) -> None:
        if len(name) > MAX_NAME_LENGTH:
            raise CodecError(f"a name has at most {MAX_NAME_LENGTH} characters")
        if name != name.encode(errors="replace").decode():
            raise CodecError("the name is not valid text: check the terminal's encoding")
        self.talker, self.mixer = Talker(bundle, bitrate), Mixer(bundle)
        self.connection = Connection(link, bundle.manifest, name, self._on_event)
        self.fixed_profile: Profile | None = None
        self.started = asyncio.Event()
        """Set on first joining."""
        self._link, self._on_news, self._trouble = link, on_news, Close.DONE

    def capture(self, audio: Audio) -> None:
        for packet in self.talker.push(audio, self.connection.profile.frames):
            self.connection.send(packet)

    def hang_up(self) -> None:
        """Send the last word's unfinished packet, and end `connection.run`."""
        for packet in self.talker.flush():
            self.connection.send(packet)
        self.connection.end()

    def set_muted(self, muted: bool) -> None:
        self.talker.muted = muted
        self.connection.configure(self.fixed_profile, muted)

    def set_profile(self, profile: Profile | None) -> None:
        """None leaves the choice to the connection."""
        self.fixed_profile = profile
        self.connection.configure(profile, self.talker.muted)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, tuple):
            self.mixer.push(*event)
        elif isinstance(event, Joined):
            self._on_news(f"{'Rejoined' if self.started.is_set() else 'Joined'} the room as session {event.session}.")
            if self._link.new and self._link.room != ECHO and not self.started.is_set():
                self._on_news(f"Share this link: {self._link.page}")
            self._trouble = Close.DONE
            self.started.set()
        elif isinstance(event, Caller):
            known = self.mixer.callers.get(event.seat)
            if not known or known.session != event.session:
                self._on_news(f"{event.name} is here.")
            self.mixer.seat(event)
        elif isinstance(event, Left):
            if event.seat in self.mixer.callers:
                self._on_news(f"{self.mixer.callers[event.seat].name} has left.")
            self.mixer.unseat(event.seat)
        else:
            self._on_trouble(event)

    def _on_trouble(self, error: SessionError) -> None:
        for seat in list(self.mixer.callers):
            self.mixer.unseat(seat)
        if error.code is Close.ROOM_CLOSED and self._trouble is not Close.ROOM_CLOSED:
            self._on_news("Nobody is in the room. Waiting for the host.")
        elif self._trouble is Close.DONE:
            self._on_news(f"The link is down ({error}). Trying again.")
        self._trouble = error.code
