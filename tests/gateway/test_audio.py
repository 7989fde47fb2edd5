"""Speech and keys across two gateways, in simulated time."""

import subprocess

import numpy as np
import pytest
from G722 import G722

from contextcodec import roundtrip
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.gateway.media.codecs import A_LAW, CODECS, MU_LAW
from contextcodec.streaming.arrays import from_pcm, level_dbfs, to_pcm
from contextcodec.streaming.resampling import BatchResampler, Resampler
from tests.gateway.rig import SILENCE, World, dial_tones, event, from_line, keys_in, line_audio
from tests.support import INTELLIGIBLE, RATE, best_stoi, needs, read


def press(phone, code, ms, lose=()):
    """As a phone sends it: an update every 20 ms, and the end three times."""
    start, durations = phone.timestamp + 160, [*range(160, 8 * ms, 160), *[8 * ms] * 3]
    packets = [phone.packet(event(code, length, length == 8 * ms), 101, start) for length in durations]
    phone.outgoing.extend([] if at in lose or at - len(packets) in lose else [data] for at, data in enumerate(packets))


def test_speech_crosses_both_ways_as_well_as_the_codec_alone(world, speech):
    world.call()
    said = line_audio(speech), line_audio(read(SAMPLE)[-len(speech) :])
    for phone, payload in zip(world.phones, said, strict=True):
        phone.speak(payload + 20 * SILENCE)
    world.run(2.6)
    for phone, payload in zip(world.phones[::-1], said, strict=True):
        sent = from_line(payload)
        assert best_stoi(sent, from_line(phone.heard())) > best_stoi(sent, roundtrip(sent)) - 0.03
        stamps = [int.from_bytes(data[4:8], "big") for _, data in phone.packets]
        assert set(np.diff(stamps)) == {160}
        assert np.diff([time for time, _ in phone.packets]) == pytest.approx(0.02)


def test_g722_at_one_site_and_a_law_at_the_other(world, speech):
    world.a.payload_types, world.b.payload_types = "9 0", "8"
    world.call()
    world.a.speak(G722(RATE, 64000).encode(to_pcm(speech[:32000])), kind=9)
    world.b.speak(A_LAW.encode(MU_LAW.decode(line_audio(speech))), kind=8)
    world.run(2.4)
    wide = from_pcm(np.array(G722(RATE, 64000).decode(world.a.heard()), np.int16))
    assert best_stoi(speech, wide) > INTELLIGIBLE
    assert best_stoi(speech, from_line(MU_LAW.encode(A_LAW.decode(world.b.heard())))) > INTELLIGIBLE


def test_calls_share_one_message_for_each_packet_and_silence_sends_none(world, speech):
    ports = []
    for _ in range(10):
        world.call()
        ports.append(world.a.far_media)
    world.wire.sent.clear()
    world.run(0.4)
    assert len(world.wire.sent) <= 2  # Reports.
    world.a.far_media = None
    world.a.speak(line_audio(speech[8000:24000]))
    while world.a.outgoing:
        for port in ports:
            world.ports[port].append((world.a.outgoing[0][0], world.a.media))
        world.run(0.02)
    sizes = [len(data) for data in world.wire.sent if len(data) > 50 and not data.endswith(bytes(50))]
    assert len(sizes) <= 13
    assert np.median(sizes) <= 8 + 10 * (1 + 11)


def test_the_delay_comes_back_after_the_trunk_stalls(bundle, speech):
    world = World(bundle, trunk="packet_ms = 40", udp=False)
    world.call()
    world.a.speak(line_audio(speech) + 50 * SILENCE + line_audio(speech[:16000]))
    delays = []
    for stalled, seconds in ((False, 1), (True, 0.8), (False, 2.4)):
        world.wire.stalled = stalled
        world.run(seconds)
        delays += [line.mixer.delay_ms for line in world.gateways[1].media.rows]
    assert delays[-1] <= delays[0] + 40


def test_a_voicemail_that_sends_no_audio_is_kept_while_someone_speaks_to_it(world, speech):
    world.call()
    world.a.speak(line_audio(speech))
    world.run(0.6)
    world.now += 59
    world.b.reply(world.b.expect("OPTIONS", within_s=0.6), 200)
    world.run(0.1)
    assert world.gateways[1].router.calls


def test_rtp_from_elsewhere_is_not_played(world, speech):
    world.call()
    world.a.media = world.a.media._replace(host="192.0.2.66")
    world.a.speak(line_audio(speech))
    world.run(1)
    assert set(world.b.heard()) == {0xFF}


@pytest.mark.parametrize("out", ["events", "tones"])
@pytest.mark.parametrize("way", ["events", "first lost", "ends lost", "held", "tones", "held tones", "both"])
def test_each_key_arrives_once(world, way, out):
    world.b.payload_types = "0 101" if out == "events" else "0"
    world.call()
    for at, (key, code) in enumerate(zip("1155#", (1, 1, 5, 5, 11), strict=True)):
        ms = 4000 if way.startswith("held") and at == 2 else 50
        if way == "both":
            world.a.speak(line_audio(dial_tones(key, 60, 0)))
            world.a.outgoing.extend([[]] * 3)
        if way.endswith("tones"):
            world.a.speak(line_audio(dial_tones(key, ms, 50 if ms == 50 else 60)))
        else:
            press(world.a, code, ms, {"first lost": [0], "ends lost": [-1, -2, -3]}.get(way, []))
    world.run(len(world.a.outgoing) * 0.02 + 0.8)
    heard = from_line(world.b.heard())
    if out == "events":
        assert "".join(key for key, _ in world.b.presses()) == "1155#"
        assert not way.startswith("held") or 3800 < world.b.presses()[2][1] < 4200
        assert keys_in(heard) == ""
        assert level_dbfs(heard) < -40
    else:
        assert keys_in(heard) == "1155#"


@pytest.mark.parametrize(("error", "twist_db", "gain"), [(0, 0, 1), (0.015, 4, 1), (-0.015, -8, 1), (0, 0, 0.1)])
def test_every_tone_is_found_wherever_it_falls(error, twist_db, gain):
    keys, chance = "0123456789*#ABCD11", np.random.default_rng(0)
    for lead in range(0, 160, 40):
        audio = np.pad(dial_tones(keys, 40, 40, error, twist_db), (lead, 0))
        audio = (gain * (audio + 0.02 * chance.standard_normal(len(audio)))).astype(np.float32)
        assert keys_in(from_line(line_audio(audio))) == keys


def test_speech_blips_and_other_tones_are_no_keys():
    assert keys_in(from_line(line_audio(read(SAMPLE)))) == ""
    assert keys_in(dial_tones("159#", on_ms=20)) == ""
    assert keys_in(dial_tones("159#", error=0.045)) == ""
    assert keys_in(dial_tones("159#", twist_db=-40)) == ""


@needs("ffmpeg")
@pytest.mark.parametrize(("name", "theirs"), [("PCMU", "mulaw"), ("PCMA", "alaw"), ("G722", "g722")])
def test_the_codecs_agree_with_ffmpeg(name, theirs, speech):
    codec, pcm = CODECS[name](), to_pcm(speech[:32000])
    payload = codec.encode(pcm) + (b"" if name == "G722" else bytes(range(256)))
    command = ["ffmpeg", "-v", "error", "-f", theirs, "-i", "-", "-f", "s16le", "-"]
    decoded = np.frombuffer(subprocess.run(command, input=payload, capture_output=True, check=True).stdout, "<i2")
    assert np.array_equal(decoded, codec.decode(payload))
    lag = 22 if name == "G722" else 0
    noise = from_pcm(decoded[lag:32000]) - from_pcm(pcm[: 32000 - lag])
    assert level_dbfs(noise) < level_dbfs(speech) - 15


@pytest.mark.parametrize("rates", [(8000, 16000), (16000, 8000)])
def test_resampling_a_batch_is_resampling_each_stream(rates, speech):
    streams, batch = speech[:6400].reshape(2, -1), BatchResampler(*rates, capacity=3)
    made = np.hstack([batch.push(np.array([2, 0]), piece) for piece in np.split(streams, 10, axis=1)])
    for stream, row in zip(streams, made, strict=True):
        alone = Resampler(*rates).push(stream)
        assert row[-len(alone) :] == pytest.approx(alone, abs=1e-5)
