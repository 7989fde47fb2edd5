import numpy as np
import pytest
import soxr

from contextcodec.model.evaluation.codecs import PEERS
from contextcodec.model.evaluation.metrics import make_metric
from contextcodec.model.evaluation.recognisers import language_code
from contextcodec.model.evaluation.scores import Pair, UnscorableError
from contextcodec.model.evaluation.signal_measures import align
from contextcodec.model.evaluation.transcripts import error_rate, plain_units
from contextcodec.streaming.errors import CodecError
from tests.support import RATE, needs, stoi

WHISPER = "openai/whisper-tiny"


def measured(measure, pair, language="en"):
    return make_metric(measure, language, WHISPER).score(pair)


def noisy(audio):
    return audio + np.random.default_rng(0).normal(0, audio.std(), len(audio)).astype(np.float32)


def test_delay_is_removed_whatever_the_polarity(speech):
    assert np.array_equal(align(speech, -np.pad(speech, (333, 50))), -speech)


@pytest.mark.parametrize(("narrowband", "figure", "ceiling"), [(False, "pesq", 4.64), (True, "pesq_nb", 4.55)])
def test_pesq_of_untouched_speech_is_the_top_of_its_scale(speech, narrowband, figure, ceiling):
    assert measured("pesq", Pair(speech, speech, None, narrowband))[figure].total == pytest.approx(ceiling, abs=0.01)


def test_silent_output_and_a_lone_click_get_a_reason_and_no_score(speech):
    with pytest.raises(UnscorableError, match="as silence"):
        measured("pesq", Pair(speech, np.zeros_like(speech)))
    click = np.pad(np.ones(10, np.float32), RATE)
    with pytest.raises(UnscorableError, match="too little speech"):
        measured("stoi", Pair(click, click))


def test_noise_lowers_both_opinion_scores(clip):
    audio = np.resize(clip.audio, 10 * RATE)  # One window of DNSMOS.
    clean, spoilt = (measured("dnsmos", Pair(audio, decoded)) for decoded in (audio, noisy(audio)))
    assert all(clean[figure].total > spoilt[figure].total + 0.5 for figure in ("dnsmos", "p808"))


def test_speaker_similarity_follows_the_voice_and_not_the_level(clip):
    def similarity(decoded):
        return measured("speaker", Pair(clip.audio, decoded))["speaker"].total

    assert similarity(clip.audio / 10) > 0.999
    assert similarity(soxr.resample(clip.audio, RATE, RATE * 1.4)) < 0.8


def test_whisper_counts_errors_and_not_case_or_punctuation(clip):
    heard = measured("whisper", Pair(clip.audio, clip.audio, "word " * 20))["wer"].heard
    assert len(heard.split()) > 5
    score = measured("whisper", Pair(clip.audio, clip.audio, f"{heard.upper()}, zebra!"))["wer"]
    assert score.total == 100  # One deletion.


def test_languages_are_named_in_any_usual_way():
    assert [language_code(name) for name in ("de", "DE", "de_AT", "German", "zh-TW")] == ["de"] * 4 + ["zh"]
    assert make_metric("ctc", "de", WHISPER) is None
    with pytest.raises(CodecError, match="does not know the language 'xx'"):
        language_code("xx")


@pytest.mark.parametrize(
    ("language", "said", "heard", "errors", "units"),
    [
        ("de", "Die Straße ist schön.", "die strasse ist scho\u0308n", 0, 4),
        ("hi", "नमस्ते दुनिया", "नमस्ते दुनिया।", 0, 2),
        ("zh", "我们 说 中文。", "我們說英文", 1, 5),
        ("ja", "今日は、晴れ", "", 5, 5),
    ],
)
def test_errors_are_counted_in_the_units_of_the_script(language, said, heard, errors, units):
    assert error_rate(plain_units(said, language), plain_units(heard, language))[:2] == (100 * errors, units)


def test_transcript_of_only_punctuation_is_not_scored():
    with pytest.raises(UnscorableError, match="no words"):
        error_rate(plain_units("...", "de"), ["ja"])


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=needs(peer.programs[0])) for name, peer in PEERS.items() if peer.programs],
)
def test_peer_keeps_speech_intelligible_but_not_intact(speech, name):
    assert 0.6 < stoi(speech, align(speech, PEERS[name].roundtrip(speech))) < 0.98
