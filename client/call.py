"""A call in a room, for any source and sink of audio."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from contextcodec.client.room import Connection, Event
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.invite import ECHO, Invite
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.sender import Sender
from contextcodec.streaming.codec.bundle import Bundle, check_for_calls, choose_bitrate
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import MAX_NAME_LENGTH, Caller, Joined, Left, SessionError, Standing

_REPLACED = "The host has replaced the link. Yours no longer admits anyone."


class Call:
    """Give `capture` the microphone's samples, and take `mixer.tick()` for each 10 ms of the speaker's."""

    def __init__(
        self,
        invite: Invite,
        bundle: Bundle,
        name: str = "",
        bitrate: int | None = None,
        on_news: Callable[[str], None] = lambda _line: None,
    ) -> None:
        if len(name) > MAX_NAME_LENGTH:
            raise CodecError(f"a name has at most {MAX_NAME_LENGTH} characters")
        if name != name.encode(errors="replace").decode():
            raise CodecError("the name is not valid text: check the terminal's encoding")
        check_for_calls(bundle.manifest)
        self.sender, self.mixer = Sender(bundle, choose_bitrate(bundle.manifest.bitrates, bitrate)), Mixer(bundle)
        self.connection = Connection(invite, bundle.manifest, name, self._on_event, self.mixer)
        self.connection.fixed_bitrate = bitrate
        self.connection.wants_to_host = True
        self.standing: Standing | None = None
        self.fixed_profile: Profile | None = None
        self._redundancy: int | None = None
        self.started = asyncio.Event()
        """Set on first joining."""
        self._invite, self._on_news, self._down = invite, on_news, False
        self._known: set[str] = set()  # The sessions of those who were there before the last `Joined`.

    def capture(self, audio: Audio) -> None:
        plan = self.connection.plan
        self.sender.bitrate = plan.bitrate
        for packet in self.sender.push(audio, plan.profile.frames):
            self.connection.send(packet)

    def hang_up(self) -> None:
        """Send the last word's unfinished packet, and end `connection.run`."""
        for packet in self.sender.packer.flush():
            self.connection.send(packet)
        self.connection.end()

    def set_muted(self, muted: bool) -> None:
        self.sender.muted = muted or bool(self.standing and self.standing.silenced)
        self.connection.configure(self.fixed_profile, self.sender.muted, self._redundancy)

    def set_profile(self, profile: Profile | None) -> None:
        """None leaves the choice to the connection."""
        self.fixed_profile = profile
        self.set_muted(self.sender.muted)

    def set_redundancy(self, depth: int | None) -> None:
        """How many earlier packets each datagram repeats, in both directions. None follows the loss."""
        self._redundancy = depth
        self.set_muted(self.sender.muted)

    def _on_event(self, event: Event) -> None:
        seats = self.mixer.seats
        if isinstance(event, SessionError):
            if not self._down:
                self._on_news(f"The link is down ({event}). Trying again.")
            self._down = True
            return
        if isinstance(event, Standing):
            self._on_standing(event)
            return
        if isinstance(event, Joined):
            self._on_joined(event)
        elif isinstance(event, Caller) and seats.is_new(event) and event.session not in self._known:
            self._on_news(f"{event.name} is here.")
        elif isinstance(event, Left) and event.seat in seats.callers:
            self._on_news(f"{seats.callers[event.seat].name} has left.")
        seats.receive(event)

    def _on_joined(self, joined: Joined) -> None:
        first = not self.started.is_set()
        self._known = {caller.session for caller in self.mixer.callers.values() if joined.resumed}
        if self._down or not joined.resumed:
            self._on_news(f"{'Joined' if first else 'Rejoined'} the room as call {joined.call}.")
        if first and self._invite.room != ECHO and joined.key != self._invite.key:
            self._invite = replace(self._invite, key=joined.key)
            self._on_news(f"Share this link: {self._invite.page}")
        self._down = False
        self.started.set()

    def _on_standing(self, standing: Standing) -> None:
        before, self.standing = self.standing, standing
        if standing.key is not None and standing.key != self._invite.key and self._invite.room != ECHO:
            self._invite = replace(self._invite, key=standing.key)
            self._on_news(f"Share this link from now on: {self._invite.page}" if standing.key else _REPLACED)
        if standing.locked != bool(before and before.locked):
            self._on_news(f"The room is {'locked' if standing.locked else 'open'}.")
        if standing.silenced != bool(before and before.silenced):
            self.set_muted(True)  # Only its owner opens a microphone again.
            self._on_news("The host has muted you." if standing.silenced else "The host lets you unmute.")
