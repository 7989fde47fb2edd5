"""Phones that say anything in any order, with damage. `FUZZ_SEEDS` sets how many such runs there are."""

import os
import random
import re

import pytest

from contextcodec.gateway.signals import TRUNK_DOWN
from tests.gateway.rig import event, rtp
from tests.gateway.wire import LOST

_SPLINTERS = [
    *(b"\r\n", b"\n", b"\r", b"\0", b'"', b"\\", b"<", b">", b",", b";", b":", b" ", b"%", b"%0a", b"\xff", b"\xb2"),
    *(b"\xe2\x80\xa8", b"-1", b"0", b"9" * 5000, b";tag=", b"m=", b"c=", b"\r\n\r\n", b"\r\nRequire: x"),
]
_METHODS = ("INVITE", "INVITE", "ACK", "ACK", "BYE", "CANCEL", "OPTIONS", "INFO")
_STATUSES = (100, 180, 183, 200, 200, 200, 200, 202, 302, 408, 481, 486, 491, 699)


def damage(data, chance):
    for _ in range(chance.choice((1, 1, 2, 5))):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        middle = chance.choice([chance.choice(_SPLINTERS), chance.randbytes(1), b"", data[other : other + 40]])
        data = data[:at] + middle + data[at + chance.choice((0, 1, 1, 8, 40)) :]
    return re.sub(rb"Content-Length: \d+\r\n", b"", data) if chance.random() < 0.8 else data


def act(world, phone, requests, chance):
    body = chance.choice(["", phone.sdp(), phone.sdp(), phone.sdp("sendonly"), phone.sdp("inactive")])
    requests += [text for text in phone.inbox if text.kind.isalpha() and text.kind != "ACK"]
    for text in phone.inbox:
        assert not re.search("[\r\n\0]", text.start + "".join(text.lines))
        if text.kind.isdigit() and text["Call-ID"] == phone.call_id:
            phone.remote = text["To"]
    phone.inbox.clear()
    match chance.randrange(10):
        case 0:
            phone.payload_types = chance.choice(["0 101", "9 8", "8 101"])
            phone.invite(chance.choice(["201", "201", "600"]), body=body)
        case 1 | 2 | 3:
            phone.request(chance.choice(_METHODS), body)
        case 4 | 5 | 6 if requests:
            phone.reply(chance.choice(requests[-2:]), chance.choice(_STATUSES), body, tag=chance.choice("bbbc"))
        case 7:
            payload, kind = chance.choice([(chance.randbytes(160), 0), (bytes(160), 9), (event(5, 160), 101)])
            for port in world.ports.values():
                port.append((damage(rtp(chance.randrange(9), 0, payload, kind), chance), phone.media))
        case 8 if world.wire.carried:
            world.wire.damaged = True
            world.wire.messages[chance.randrange(2)].append((0, damage(chance.choice(world.wire.carried), chance)))
        case _:
            world.now += chance.choice((0, 0, 0, 0.5, 4, 33))
            world.run(0.02)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", "3"))))
def test_nothing_stops_the_gateway_and_nothing_is_left_behind(world, seed):
    chance, requests = random.Random(seed), {phone: [] for phone in world.phones}
    world.call()
    for gateway in world.gateways:

        def receive(data, *rest, whole=gateway.agent.receive):
            whole(damage(data, chance) if chance.random() < seed % 4 / 5 else data, *rest)

        gateway.agent.receive = receive
    for _ in range(600):
        phone = chance.choice(world.phones)
        act(world, phone, requests[phone], chance)
    for _ in range(150):
        world.now += 10
        world.run(0.02)
    for gateway in world.gateways:
        del gateway.agent.receive
        gateway.trunks["far"].down(LOST, TRUNK_DOWN)  # Damage on the trunk can leave a call that only one end knows.
    world.run(0.04)
    world.now += 33
    world.run(0.02)
    for phone in world.phones:
        phone.inbox.clear()
        phone.payload_types = "0"
    world.assert_nothing_lingers()
    world.call()
