"""A simulated link between two trunks. Its WebSocket is a queue that may stall or be cut, and its SRTP is left out."""

import heapq
import itertools
import random
from collections import deque

from contextcodec.gateway.trunk.protocol import VERSION_2, Offer
from contextcodec.streaming.datagrams.path import Path
from contextcodec.streaming.protocol import Close, SessionError

LOST = SessionError(Close.VANISHED, "the connection was lost")
_SRTP_BYTES, _TCP_BYTES = 46, 80 + 52


class _Datagrams:
    def __init__(self, wire, end, on_speech, ssrc):
        self._wire, self._on_speech, self.ssrc = wire, on_speech, ssrc
        self.path = Path(wire.trunks[end].layout, lambda data: wire.transmit(end, ssrc, data), _SRTP_BYTES, True)
        self.bytes_sent = self.bytes_received = self.challenges = 0
        wire.datagrams[end] = self

    def send(self, spoken):
        self.path.send(spoken, self._wire.now)

    def receive(self, data, now):
        for entry in self.path.receive(data, now):
            self._on_speech(*entry)

    def tick(self):
        self.path.tick(self._wire.now)

    def close(self):
        self.ssrc, self.path.transmit = None, lambda _: False


class _Socket:
    def __init__(self, wire, end):
        self._wire, self._end, self.why, self.far_host = wire, end, None, wire.host

    def send(self, data):
        if not self.why:
            self._wire.carried.append(data)
            self._wire.messages[self._end].append((self._wire.arrival(self._end, len(data) + _TCP_BYTES), data))

    def ping(self):
        self._wire.messages[self._end].append((self._wire.now + self._wire.delay_s, None))

    def drop(self, why):
        self.why = self.why or why

    def billed(self):
        return 0, 0

    def offer(self, on_speech):
        ssrc = 2 * next(self._wire.counter)
        return _Datagrams(self._wire, 1, on_speech, ssrc), Offer(ssrc, bytes(60), 0)

    def accept(self, offer, on_speech):
        return _Datagrams(self._wire, 0, on_speech, offer.ssrc)


class Wire:
    """End 0 calls, and end 1 listens. `loss` takes datagrams only."""

    def __init__(self, trunks, subprotocol=VERSION_2, delay_s=0.0, bitrates=(1e9, 1e9), loss=0.0, udp=True):
        self.trunks, self.subprotocol, self.now, self.host = trunks, subprotocol, 0.0, "192.0.2.2"
        self.delay_s, self.bitrates, self.loss, self.udp = delay_s, bitrates, loss, udp
        self.datagram_lag_s = 0.0
        self.carried, self.sent, self.bytes = [], [], [0, 0]
        """The WebSocket's messages, the datagrams, and the IP bytes from each end."""
        self.sockets, self.messages, self.datagrams = [], (deque(), deque()), [None, None]
        self.stalled = False
        """TCP delivers nothing, and no new connection can be made."""
        self.dead = None
        """These sockets deliver nothing, as after a change of address."""
        self.damaged, self.connections, self.counter = False, 0, itertools.count()
        self._flying, self._free_at, self._random = [], [0.0, 0.0], random.Random(0)

    def fade(self, on):
        self.stalled, self.udp = on, not on

    def cut(self):
        """What is on its way on the WebSocket is lost."""
        sockets, self.sockets = self.sockets, []
        for trunk, socket in zip(self.trunks, sockets, strict=False):
            socket.drop(LOST)
            trunk.disconnect(socket.why)
        for queue in self.messages:
            queue.clear()

    def arrival(self, end, size):
        self.bytes[end] += size
        self._free_at[end] = max(self._free_at[end], self.now) + round(8 * size / self.bitrates[end], 4)
        return self._free_at[end] + self.delay_s

    def transmit(self, end, ssrc, data):
        self.sent.append(data)
        if self.udp:
            arrival = self.arrival(end, len(data) + _SRTP_BYTES) + self.datagram_lag_s
            if self._random.random() >= self.loss:
                heapq.heappush(self._flying, (arrival, next(self.counter), 1 - end, ssrc, data))
        return True

    def step(self):
        """Deliver what is due at `now`."""
        for datagrams in self.datagrams:
            if datagrams and datagrams.path.due <= self.now:
                datagrams.tick()
        while self._flying and self._flying[0][0] <= self.now:
            arrival, _, end, ssrc, data = heapq.heappop(self._flying)
            if self.datagrams[end] and self.datagrams[end].ssrc == ssrc:
                self.datagrams[end].receive(data, arrival)
        # A dead socket is replaced only once the end that calls has given it up.
        if any(socket.why for socket in self.sockets[: 1 if self.sockets is self.dead else 2]):
            self.cut()
        if self.stalled or self.sockets is self.dead:
            return
        if not self.sockets:
            self.sockets, self.connections = [_Socket(self, end) for end in range(2)], self.connections + 1
            for trunk, socket in zip(self.trunks, self.sockets, strict=True):
                trunk.connect(socket, self.subprotocol, self.now)
        while ends := [end for end, queue in enumerate(self.messages) if queue and queue[0][0] <= self.now]:
            self._deliver(ends[0], self.messages[ends[0]].popleft()[1])

    def _deliver(self, end, data):
        if data is None:
            self.trunks[end].pong(self.now)
        elif not self.sockets[1 - end].why:
            try:
                self.trunks[1 - end].receive(data, self.now)
            except SessionError as error:
                if not self.damaged:
                    raise
                self.sockets[1 - end].drop(error)
