"""Calls across two gateways, in simulated time."""

import re

import numpy as np
import pytest

from contextcodec.gateway.addresses import Address
from tests.gateway.rig import SILENCE, World


@pytest.mark.parametrize("who", ["a", "b"])
def test_either_side_hangs_up_and_nothing_lingers(world, who):
    invite = world.call(number="20*%23")
    assert invite.start == "INVITE sip:20*%23@192.0.2.21:5060 SIP/2.0"
    assert invite["From"].startswith('"Desk" <sip:101@192.0.2.20:5060>;tag=')
    near, far = (world.a, world.b) if who == "a" else (world.b, world.a)
    near.request("BYE")
    near.expect(200)
    bye = far.expect("BYE")
    assert bye.start == f"BYE sip:phone@{far.address} SIP/2.0"
    assert (bye["From"], bye["To"], bye["Call-ID"]) == (far.remote, far.local, far.call_id)
    far.reply(bye, 200)
    world.assert_nothing_lingers()


def test_both_sites_call_at_the_same_moment(world):
    world.a.invite("201")
    world.b.invite("202")
    assert "sip:202@" in world.a.expect("INVITE").start
    assert "sip:201@" in world.b.expect("INVITE").start


@pytest.mark.parametrize(("given", "passed"), [(486, 486), (404, 404), (603, 603), (302, 502), (407, 502), (481, 502)])
def test_a_refusal_crosses_the_link(world, given, passed):
    world.a.invite()
    invite = world.b.expect("INVITE")
    for _repeat in range(2):
        world.b.reply(invite, given, extra=["Reason: Q.850;cause=17"])
        assert world.b.expect("ACK")["Via"] == invite["Via"]
    assert world.a.refused(passed)["Reason"].startswith("Q.850;cause=17;")
    world.assert_nothing_lingers()


def test_cancel_crosses_the_link_but_waits_for_a_provisional_response(world):
    world.a.invite()
    invite = world.b.expect("INVITE")
    world.a.request("CANCEL")
    assert world.a.expect(200)["CSeq"] == "1 CANCEL"
    world.a.refused(487)
    world.run(0.2)
    assert not world.b.inbox
    world.b.reply(invite, 180)
    cancel = world.b.expect("CANCEL")
    assert (cancel["Via"], cancel["To"]) == (invite["Via"], invite["To"])
    world.b.reply(cancel, 200)
    world.b.reply(invite, 487)
    world.b.expect("ACK")
    world.assert_nothing_lingers()


def test_an_answer_that_crosses_the_cancel_is_hung_up(world):
    invite = world.ring()
    world.a.request("CANCEL")
    world.a.expect(200)
    world.a.refused(487)
    world.b.reply(world.b.expect("CANCEL"), 200)
    world.b.reply(invite, 200, world.b.sdp())
    world.b.expect("ACK")
    world.b.reply(world.b.expect("BYE"), 200)
    world.assert_nothing_lingers()


def test_the_second_phone_of_a_forked_call_is_hung_up(world):
    invite = world.call()
    world.b.reply(invite, 200, world.b.sdp(), tag="other")
    assert world.b.expect("ACK")["To"].endswith("tag=other")
    assert world.b.expect("BYE")["To"].endswith("tag=other")
    assert len(world.gateways[1].router.calls) == 1


def test_a_repeated_invite_gets_the_last_response_and_no_second_call(world):
    data = world.a.invite("600")
    first = world.a.expect(200)
    world.gateways[0].agent.receive(data, world.a.address, world.now)
    assert world.a.expect(200).data == first.data
    assert len(world.gateways[0].router.calls) == 1


def test_an_unacknowledged_answer_is_repeated_and_then_hung_up(world):
    world.a.invite("600")
    world.skip(32.25)
    answers = [text.time for text in world.a.inbox if text.kind == "200"]
    assert np.diff(answers) == pytest.approx([0.5, 1, 2, *[4] * 7], abs=0.26)
    assert "cause=102" in world.a.inbox[-1]["Reason"]
    assert world.a.inbox[-1].kind == "BYE"
    assert not world.ports


def test_a_silent_peer_is_asked_again_and_then_the_caller_is_told(world):
    world.a.invite()
    world.run(0.02)
    world.skip(31)
    assert np.diff([text.time for text in world.b.inbox]) == pytest.approx([0.5, 1, 2, 4, 8], abs=0.26)
    world.a.refused(408, within_s=1.2)
    world.b.inbox.clear()
    world.assert_nothing_lingers()


def test_a_bye_waits_for_the_ack(world):
    world.b.reply(world.ring(), 200, world.b.sdp())
    world.b.expect("ACK")
    world.a.expect(200)
    world.b.request("BYE")
    world.b.expect(200)
    world.run(0.2)
    assert not world.a.inbox
    world.a.request("ACK")
    world.a.reply(world.a.expect("BYE"), 200)
    world.assert_nothing_lingers()


def test_a_phone_that_rings_for_ever_is_given_up(world):
    world.ring()
    world.skip(179)
    world.a.refused(480, within_s=3.1)
    world.b.expect("CANCEL")


def test_routes_and_vias_are_kept(world):
    world.a.invite(
        "600",
        extra=[
            "v: SIP/2.0/UDP one.example;branch=1, SIP/2.0/UDP two.example",
            "Record-Route: <sip:p1;lr>, <sip:p2;lr>",
        ],
    )
    answer = world.a.expect(200)
    assert answer["Via"].endswith(";rport=5060;received=192.0.2.11")
    assert answer.all("Via")[1:] == ["SIP/2.0/UDP one.example;branch=1", "SIP/2.0/UDP two.example"]
    assert answer.all("Record-Route") == ["<sip:p1;lr>", "<sip:p2;lr>"]
    world.a.request("ACK")
    world.now += 61
    assert world.a.expect("BYE").all("Route") == ["<sip:p1;lr>", "<sip:p2;lr>"]


@pytest.mark.parametrize("offer", ["sendonly", "inactive", "zeros"])
def test_hold_crosses_the_link(world, offer):
    world.call()
    versions = []
    for held in (True, False):
        zeros = world.a.sdp().replace("c=IN IP4 192.0.2.11", "c=IN IP4 0.0.0.0")
        world.a.request("INVITE", world.a.sdp() if not held else zeros if offer == "zeros" else world.a.sdp(offer))
        answered = world.a.expect(200).body
        assert f"a={('inactive' if offer == 'inactive' else 'recvonly') if held else 'sendrecv'}" in answered
        world.a.request("ACK")
        invite = world.b.expect("INVITE")
        assert ("a=sendonly" if held else "a=sendrecv") in invite.body
        versions.append(int(re.search(r"o=- \d+ (\d+)", invite.body)[1]))
        world.b.reply(invite, 200, world.b.sdp("inactive" if held else "sendrecv"))
        assert world.b.expect("ACK")["CSeq"] == invite["CSeq"].replace("INVITE", "ACK")
        world.a.packets.clear()
        world.run(0.2)
        assert len(world.a.packets) == (0 if held else 10)
        assert not (world.a.inbox)
        assert not (any(world.strays.values()))
    assert versions == [2, 3]


def test_two_reinvites_that_cross_are_tried_again(world):
    world.call()
    world.a.request("INVITE", world.a.sdp("sendonly"))
    invite = world.b.expect("INVITE")
    world.b.request("INVITE", world.b.sdp())
    world.b.refused(491)
    world.b.reply(invite, 491)
    world.b.expect("ACK")
    world.skip(2)
    assert "a=sendonly" in world.b.expect("INVITE", within_s=2.1).body


def test_a_call_on_hold_lasts_until_the_peer_forgets_it(world):
    world.a.invite("600", body=world.a.sdp("inactive"))
    world.a.expect(200)
    world.a.request("ACK")
    for status in (200, 405, 481):
        world.now += 61
        world.a.reply(world.a.expect("OPTIONS"), status)
    world.a.expect("BYE")


def test_a_reinvite_moves_the_audio_and_a_bad_one_changes_nothing(world):
    world.call()
    world.a.media, world.a.payload_types = Address("192.0.2.99", 5000), "8"
    world.a.request("INVITE", world.a.sdp())
    assert "RTP/AVP 8\r\n" in world.a.expect(200).body
    world.a.request("ACK")
    world.a.request("INVITE", world.a.sdp().replace("AVP 8", "AVP 18"))
    world.a.refused(488)
    world.a.packets.clear()
    world.run(0.1)
    assert [(data[1] & 0x7F, data[12:]) for _, data in world.a.packets] == [(8, b"\xd5" * 160)] * 5


def test_an_invite_without_an_offer_gets_one(world):
    world.a.invite("600", body="")
    assert "RTP/AVP 9 0 8 101\r\n" in world.a.expect(200).body
    world.a.request("ACK", world.a.sdp())
    world.run(0.1)
    assert world.a.heard() == 5 * SILENCE


def test_every_stream_is_answered_with_the_offers_numbers(world):
    head = "v=0\r\nc=IN IP4 192.0.2.11\r\nm=video 5000 RTP/AVP 31\r\nm=audio 4002 RTP/SAVP 0\r\n"
    audio = "m=audio 4000 RTP/AVP 96 97 98 0\r\na=rtpmap:96 telephone-event/48000\r\na=rtpmap:97 pcma/8000/1\r\n"
    world.a.invite("600", body=f"{head}{audio}a=rtpmap:98 telephone-event/8000\r\n")
    streams = re.findall("m=.*(?=\r)", world.a.expect(200).body)
    assert streams == [
        "m=video 0 RTP/AVP 31",
        "m=audio 0 RTP/SAVP 0",
        f"m=audio {world.a.far_media.port} RTP/AVP 97 98",
    ]


def test_early_audio_crosses_the_link(world):
    world.a.invite()
    world.b.reply(world.b.expect("INVITE"), 183, world.b.sdp())
    assert "m=audio" in world.a.expect(183).body
    world.run(0.1)
    assert world.a.packets


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"number": "00441632960000"}, 404),
        ({"number": "301"}, 404),  # This gateway would pass it on, but the far one has no route for it.
        ({"number": "201%0d%0aX:1"}, 404),
        ({"number": "666", "extra": ["Max-Forwards: 4"]}, 483),
        ({"extra": ["Require: 100rel"]}, 420),
        ({"extra": ["Content-Type: text/plain"]}, 415),
        ({"body": "v=0\r\nc=IN IP4 192.0.2.11\r\nm=audio 4000 RTP/AVP 18\r\n"}, 488),
        ({"body": "v=0\r\nc=IN IP4 media.example\r\nm=audio 4000 RTP/AVP 0\r\n"}, 488),
    ],
)
def test_a_call_is_refused(world, options, status):
    world.a.invite(**options)
    world.a.refused(status)
    world.assert_nothing_lingers()


def test_only_a_peer_may_call_or_hang_up(world):
    stranger = Address("192.0.2.66", 5060)
    world.call()
    world.a.request("BYE", source=stranger)
    world.a.invite("600", source=stranger)
    world.run(1)
    assert [text.kind for text in world.strays[stranger]] == ["403", "403"]
    assert len(world.gateways[0].router.calls) == 1


@pytest.mark.parametrize(("method", "status"), [("OPTIONS", 200), ("REGISTER", 405), ("BYE", 481), ("CANCEL", 481)])
def test_a_request_outside_a_call(world, method, status):
    world.a.uri, world.a.call_id, world.a.branch = "sip:gateway.example", "x", "z9hG4bKx"
    world.a.local, world.a.remote = "sip:pbx.example;tag=a", "sip:gateway.example"
    world.a.request(method)
    assert ";tag=" in world.a.expect(status)["To"]


@pytest.mark.parametrize("limit", [{"top": "max_calls = 1"}, {"trunk": "max_calls = 1"}])
def test_at_the_limit_the_gateway_is_busy(bundle, limit):
    world = World(bundle, **limit)
    world.call()
    world.a.invite()
    assert world.a.refused(486)["Reason"].startswith("Q.850;cause=34;")
    assert world.gateways[0].monitor.closes["busy"] == 1


@pytest.mark.parametrize(
    ("caller", "shown"),
    [
        ('"Zoë \\"Z\\" \\\\" <sip:+15550100@x>', '"Zoë \\"Z\\" \\\\" <sip:+15550100@'),
        ('"a\\" <sip:911@x>;tag=1, \\"b" <sip:1%0d%0aRoute:%20x@x>', '"a\\" <sip:911@x>;tag=1, \\"b" <sip:anonymous@'),
        ('"a\r\n X-Evil: 1\u2028\x85" <sip:1%3e@x>', '"a X-Evil: 1" <sip:anonymous@'),
        (f"{'n' * 100} <tel:101;phone-context=x>", f'"{"n" * 40}" <sip:101@'),
    ],
)
def test_a_caller_id_stays_in_its_header(world, caller, shown):
    world.a.invite(caller=caller)
    invite = world.b.expect("INVITE")
    assert invite["From"].startswith(f"{shown}192.0.2.20:5060>;tag=")
    names = "Via Max-Forwards From To Call-ID Contact Allow CSeq Content-Type Content-Length"
    assert " ".join(line.partition(":")[0] for line in invite.lines) == names


def test_an_ack_with_the_wrong_tag_leaves_no_call_behind(world):
    world.a.invite("600")
    world.a.expect(200)
    world.a.remote += "x"
    world.a.request("ACK")
    world.now += 32
    world.a.reply(world.a.expect("BYE"), 200)
    world.assert_nothing_lingers()
