import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextcodec.gateway.trunk.protocol import pack_speech, unpack_control, unpack_signal, unpack_speech
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.packing import RATE_SHIFT, Layout
from contextcodec.streaming.protocol import SessionError

DIAL = {"call": "0123abcd", "number": "201", "caller": "101", "name": "", "hops": 9}


@st.composite
def spoken(draw):
    rate, frames = draw(st.integers(0, 1)), draw(st.lists(st.integers(0, 255), min_size=1, max_size=25))
    frames = tuple(frame | rate << RATE_SHIFT for frame in frames)
    speech = Speech(draw(st.integers(0, 4095)), (500, 1000)[rate], frames, draw(st.booleans()), draw(st.booleans()))
    return draw(st.integers(0, 65535)), draw(st.integers(0, 7)), speech


@settings(max_examples=20)
@given(st.lists(spoken(), min_size=1, max_size=4), st.sampled_from([1, 300]))
def test_any_speech_comes_back_and_a_cut_message_is_refused(bundle, entries, copies):
    layout = Layout(bundle.manifest)
    data, size = pack_speech(entries * copies, layout)
    back, back_size = unpack_speech(data, layout)
    assert (sorted(back, key=repr), back_size) == (sorted(entries * copies, key=repr), size)
    with pytest.raises(SessionError):
        unpack_speech(data[:-1], layout)


@pytest.mark.parametrize(
    "message",
    [
        ["dial", 0, DIAL | {"number": "201\n"}],
        ["dial", 0, DIAL | {"caller": "1>\r\nRoute: <sip:x"}],
        ["dial", 0, DIAL | {"hops": "9"}],
        ["dial", 65536, DIAL],
        ["hangup", 0, {"status": 486, "cause": 17, "text": '"\r\nRoute: <sip:x>'}],
        ["hangup", 0, {"status": 200, "cause": 17, "text": ""}],
        ["key", 0, {"key": "12"}],
        ["vacate", 0, {"seat": 8}],
        ["transfer", 0, {}],
    ],
)
def test_the_other_gateway_cannot_inject_through_a_signal(message):
    assert unpack_signal(msgpack.packb(["dial", 0, DIAL]))[1].number == "201"
    with pytest.raises(SessionError):
        unpack_signal(msgpack.packb(message))
    with pytest.raises(SessionError):
        unpack_control(msgpack.packb([0, 0, 0, message]))


@pytest.mark.parametrize(
    "message",
    [
        [],
        [0, -1, 0],
        [0, 0, 1.5],
        {"received": 0},
        [0, 0, 0, ["start", 0, {"stream": 8192, "seat": 0}]],
        [0, 0, 0, ["offer", 0, {"ssrc": 2, "keys": bytes(59), "port": 0}]],
        [0, 0, 0, ["offer", 0, {"ssrc": 2**32 - 1, "keys": bytes(60), "port": 0}]],
    ],
)
def test_a_malformed_control_message_is_refused(message):
    assert unpack_control(msgpack.packb([1, 2, 3, b"padding"])) == (True, False, 2, 3, [])
    with pytest.raises(SessionError):
        unpack_control(msgpack.packb(message))
