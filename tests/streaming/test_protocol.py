import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.streaming.protocol import (
    Close,
    End,
    Hello,
    Packet,
    Ping,
    Report,
    SessionError,
    frames_ahead,
    parse,
    serialise,
)

BITRATES = [500, 1000]


@pytest.mark.parametrize(
    ("message", "data"),
    [
        (Packet(5, 1000, bytes.fromhex("0123456789")), "10050123456789"),
        (Packet(4095, 500, b""), "0fff"),
        (End(), "81a474797065a3656e64"),
    ],
)
def test_messages_have_the_documented_bytes(message, data):
    assert serialise(message, BITRATES).hex() == data
    assert parse(bytes.fromhex(data), BITRATES) == message


def test_samples_are_little_endian_and_clipped():
    data = serialise(np.array([0.5, -1, 1, 9, np.nan], np.float32))
    assert data.hex(" ", 2) == "4000 0040 0080 ff7f ff7f 0000"
    assert parse(data)[:2].tolist() == [0.5, -1]


def test_hello_needs_only_a_version_and_may_have_unknown_keys():
    assert parse(msgpack.packb({"type": "hello", "version": 1, "colour": "red"})) == Hello(1, None, None, 16000, 1)


@given(st.integers(0, 10**7), st.integers(-2048, 2047))
def test_frame_numbers_compare_across_the_wrap(expected, distance):
    assert frames_ahead((expected + distance) % 4096, expected) == distance


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2000) | st.text() | st.binary(), st.lists, max_leaves=3
)
KINDS = st.sampled_from(["hello", "ready", "end", "done"]) | VALUES
MAPS = st.fixed_dictionaries({"type": KINDS, "version": st.just(1)}, optional={"bitrate": VALUES, "token": VALUES})


@given(st.binary(max_size=40) | VALUES.map(msgpack.packb) | MAPS.map(msgpack.packb))
def test_any_bytes_are_a_message_or_a_typed_error(data):
    try:
        message = parse(data, BITRATES)
    except SessionError as error:
        code = error.code
    else:
        assert np.array_equal(parse(serialise(message, BITRATES), BITRATES), message)
        return
    assert code in (Close.BAD_MESSAGE, Close.BAD_VERSION)


@given(st.text(st.characters(), max_size=300))
def test_any_reason_fits_a_close_frame_and_a_log_line(text):
    reason = str(SessionError(Close.BAD_MESSAGE, text))
    assert len(reason.encode()) <= 123
    assert reason.isprintable()


def test_a_report_is_small_and_may_be_short_long_or_too_large():
    assert len(serialise(Ping(1, Report(600, 560, 50, 1, 1, 0)))) - len(serialise(Ping(1))) <= 18
    for figures, report in (([7], Report(7)), ([2**40, 1, 2, 3, 4, 5, "new"], Report(65535, 1, 2, 3, 4, 5))):
        assert parse(msgpack.packb({"type": "ping", "number": 1, "report": figures})) == Ping(1, report)


@pytest.mark.parametrize("figures", [[], [-1], [1.5], [True], [None], "12", {"a": 1}])
def test_a_report_of_anything_but_whole_numbers_is_refused(figures):
    with pytest.raises(SessionError, match="report"):
        parse(msgpack.packb({"type": "ping", "number": 1, "report": figures}))
