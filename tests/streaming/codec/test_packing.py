import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec import CodecError
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.codec.packing import Layout

MANIFEST = find_bundle().manifest
LAYOUT = Layout(MANIFEST)


@given(st.integers(0, 1), st.integers(0, 5000), st.integers(0, 30), st.randoms(use_true_random=False))
def test_bytes_are_the_symbols_written_out_bit_by_bit(rate, first, count, random):
    phases = np.arange(first, first + count, dtype=np.int32) % 4
    symbols, text = np.zeros((count, MANIFEST.symbols), np.int32), ""
    for row, phase in enumerate(phases):
        for column, width in enumerate(MANIFEST.symbol_bits[rate][phase]):
            symbols[row, column] = random.getrandbits(width)
            text += format(symbols[row, column], f"0{width}b")
    expected = bytes(int(text[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(text), 8))
    rates = np.full(count, rate, np.int32)

    frames = LAYOUT.join(symbols, phases, rates)

    assert LAYOUT.pack(frames, first, rate) == expected
    assert LAYOUT.bits(count, first, rate) == len(text)
    assert np.array_equal(LAYOUT.unpack(expected, first, rate), frames)
    assert np.array_equal(LAYOUT.split(frames, phases, rates), symbols)


@pytest.mark.parametrize("bitrate", [500, 1000])
@pytest.mark.parametrize("first", range(4))
def test_four_seconds_are_exactly_the_bit_rate(bitrate, first):
    assert len(LAYOUT.pack(np.zeros(100, np.int64), first, LAYOUT.rate_index(bitrate))) * 8 == 4 * bitrate


@pytest.mark.parametrize("size", [1, 5, 7, 19, 21])
def test_part_of_a_frame_is_refused(size):
    with pytest.raises(CodecError, match="not whole frames"):
        LAYOUT.unpack(bytes(size), 0, LAYOUT.rate_index(1000))


@given(st.lists(st.integers(0, 2**60 - 1), max_size=30), st.integers(0, 5000), st.integers(0, 1))
def test_a_call_s_few_frames_are_packed_as_a_file_s_are(bundle, frames, first, rate):
    layout = Layout(bundle.manifest)
    data = layout.pack(np.array(frames, np.int64), first, rate)
    assert layout.pack_few(frames, first, rate) == data
    assert list(layout.unpack_few(data, len(frames), first, rate)) == layout.unpack(data, first, rate).tolist()
