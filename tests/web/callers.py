"""The others in a room with the page."""

import os
import secrets
import select
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.protocol import VERSION, Caller, Join, Order, Ping, Standing, parse, serialise
from tests.client.terminal.test_call import WITH_TERMINAL
from tests.support import COMMAND


class Other:
    """A bare socket. With the token, it is a host."""

    def __init__(self, stack, link, name="Guest", token=None):
        room, self._manifest = parse_invite(link), find_bundle().manifest
        self._socket = stack.enter_context(connect(room.socket, max_queue=None))
        self._met = {}
        who = room.room, secrets.token_hex(), name, "fast"
        self._send(Join(VERSION, self._manifest.id, *who, token=token, key=room.key, datagrams=[], host=True))
        self.standing, ended = self.next(Standing), threading.Event()
        stack.callback(ended.set)
        threading.Thread(target=self._beat, args=[ended], daemon=True).start()

    def next(self, kind, wanted=lambda _message: True):
        while True:
            message = parse(self._socket.recv(30), self._manifest.bitrates)
            if isinstance(message, Caller):
                self._met[message.name] = message
            if isinstance(message, kind) and wanted(message):
                return message

    def meet(self, name):
        return self._met.get(name) or self.next(Caller, lambda caller: caller.name == name)

    def order(self, action, caller=None):
        self._send(Order(action, caller and caller.session))

    def _beat(self, ended):
        with suppress(ConnectionClosed):
            while not ended.wait(5):
                self._send(Ping(0))

    def _send(self, message):
        self._socket.send(serialise(message, self._manifest.bitrates))


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._unread = descriptor, b""

    def press(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text.encode() not in self._unread:
            assert time.monotonic() < deadline, self._unread
            assert select.select([self._descriptor], [], [], 60)[0], self._unread
            self._unread += os.read(self._descriptor, 4096)
        self._unread = self._unread.partition(text.encode())[2]


@contextmanager
def terminal(card, *arguments):
    """`contextcodec call`, with a keyboard."""
    outside, inside = os.openpty()
    try:
        command = [sys.executable, "-c", WITH_TERMINAL, *COMMAND, "call", *arguments]
        with subprocess.Popen(command, env=card.env, stdin=inside, stdout=inside, stderr=inside) as process:
            try:
                yield Terminal(outside)
            finally:
                process.kill()
    finally:
        os.close(outside)
        os.close(inside)
