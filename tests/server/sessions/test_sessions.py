import asyncio

import numpy as np
import pytest
import soxr

from contextcodec import Decoder, Encoder, roundtrip
from contextcodec.client import Packet, connect
from tests.support import FRAME, INTELLIGIBLE, LAG, PCM_STEP, RATE, exchange, metric, stoi


def packets_of(speech, bitrate=1000):
    encoder = Encoder(bitrate)
    return [Packet(number, bitrate, frame) for number, frame in enumerate(encoder.encode(speech) + encoder.flush())]


@pytest.mark.parametrize(("bitrate", "frames_per_packet"), [(500, 1), (1000, 7)])
async def test_loopback_is_the_local_round_trip(server, speech, bitrate, frames_per_packet):
    pieces = np.split(speech, [0, 1, 700, 701])
    audio, session = await exchange(server, "loopback", pieces, bitrate=bitrate, frames_per_packet=frames_per_packet)
    np.testing.assert_allclose(audio, roundtrip(speech, bitrate), atol=PCM_STEP)
    assert session.done.samples == len(speech)


@pytest.mark.parametrize("bitrate", [500, 1000])
async def test_encode_sends_exactly_the_bit_rate(server, speech, bitrate):
    speech = speech[: 48 * FRAME - LAG]
    packets, session = await exchange(server, "encode", [speech], bitrate=bitrate, frames_per_packet=4)
    assert [packet.first_frame for packet in packets] == list(range(0, 48, 4))
    payload = b"".join(packet.payload for packet in packets)
    assert len(payload) * 8 == session.done.payload_bits == bitrate * 48 * 40 // 1000
    assert Decoder(bitrate).unpack(payload) == [packet.payload for packet in packets_of(speech, bitrate)]


async def test_packets_of_an_encode_session_feed_a_decode_session(server, speech):
    packets, encoding = await exchange(server, "encode", [speech], bitrate=500, frames_per_packet=3)
    audio, _ = await exchange(server, "decode", packets, model_id=encoding.ready.model)
    np.testing.assert_allclose(audio[: encoding.done.samples], roundtrip(speech, 500), atol=PCM_STEP)


async def test_each_frame_is_answered_before_the_next_is_sent(server, speech):
    async with connect(server, "loopback") as session:
        answers, sizes = session.samples(), []
        for frame in speech[: 3 * FRAME].reshape(-1, FRAME):
            await session.send(frame)
            sizes.append(len(await anext(answers)))
    assert sizes == [FRAME - LAG, FRAME, FRAME]


async def test_gaps_are_concealed_and_late_frames_dropped(server, bundle, speech):
    packets, before = packets_of(speech), metric(server, "playout_frames_total", outcome="concealed")
    sent = [*packets[1:10], packets[12], packets[11], packets[12], *packets[13:-1], Packet(len(packets), 1000, b"")]
    audio, session = await exchange(server, "decode", sent, model_id=bundle.manifest.id)
    expected = roundtrip(speech, lost=lambda number: number in (0, 10, 11, len(packets) - 1))
    np.testing.assert_allclose(audio[: len(speech)], expected, atol=PCM_STEP)
    assert (session.done.concealed, session.done.late) == (4, 2)
    assert metric(server, "playout_frames_total", outcome="concealed") == before + 4


async def test_decode_follows_frame_numbers_across_the_wrap(server, bundle, speech):
    packets = [Packet(packet.first_frame + 4080, 1000, packet.payload) for packet in packets_of(speech)]
    audio, _ = await exchange(server, "decode", packets, model_id=bundle.manifest.id, first_frame=4080)
    np.testing.assert_allclose(audio[: len(speech)], roundtrip(speech), atol=PCM_STEP)


async def test_decode_follows_a_change_of_bit_rate(server, bundle, speech):
    packets = packets_of(speech, 1000)[:20] + packets_of(speech, 500)[20:]
    audio, _ = await exchange(server, "decode", packets, model_id=bundle.manifest.id)
    assert stoi(speech, audio[: len(speech)]) > INTELLIGIBLE


@pytest.mark.parametrize("rate", [8000, 44100, 96000])
async def test_a_session_runs_at_the_clients_sample_rate(server, speech, rate):
    sent = soxr.resample(speech, RATE, rate)
    audio, _ = await exchange(server, "loopback", [sent], sample_rate=rate)
    assert len(audio) == len(sent)
    assert stoi(speech[:32000], soxr.resample(audio, rate, RATE)[:32000]) > INTELLIGIBLE - 0.05


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("length", [0, 1, 320, 321, 640])
async def test_the_end_flushes_exactly_the_input(server, speech, length, rate):
    audio, _ = await exchange(server, "loopback", [speech[:length]], sample_rate=rate, frames_per_packet=5)
    assert len(audio) == length


async def test_sessions_of_every_mode_share_steps_and_keep_their_own_speech(server, bundle, speech):
    clips = [np.roll(speech, 4000 * number) for number in range(6)]
    steps, streams = metric(server, "steps_total"), metric(server, "frames_total", step="decode")
    coded = packets_of(speech, 500)
    (packets, _), (decoded, _), *looped = await asyncio.gather(
        exchange(server, "encode", [speech], frames_per_packet=25),
        exchange(server, "decode", coded, model_id=bundle.manifest.id),
        *(exchange(server, "loopback", [clip], frames_per_packet=25) for clip in clips),
    )
    assert len(Decoder().unpack(packets[0].payload)) == 25
    np.testing.assert_allclose(decoded[: len(speech)], roundtrip(speech, 500), atol=5e-3)
    for clip, (audio, _) in zip(clips, looped, strict=True):
        assert stoi(clip, audio) > INTELLIGIBLE
    assert metric(server, "frames_total", step="decode") - streams > metric(server, "steps_total") - steps
