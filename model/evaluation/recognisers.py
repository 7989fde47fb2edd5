"""Error rates from two recognisers. Whisper guesses from context, as a listener does; the CTC model cannot."""

import torch
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from contextcodec.model.evaluation.hub import pretrained
from contextcodec.model.evaluation.scores import Pair, Score, Scores
from contextcodec.model.evaluation.transcripts import UNSPACED, error_rate, plain_units
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError

_MAX_TOKENS = 440
"""Whisper's decoder has 448 places, and its prompt takes some."""


def language_code(language: str) -> str:
    """Whisper's code for a language that is given as `de`, `de-AT` or `German`."""
    name = language.lower().replace("_", "-").partition("-")[0]
    code: str = TO_LANGUAGE_CODE.get(name, name)
    if code not in LANGUAGES:
        codes = " ".join(sorted(LANGUAGES))
        raise CodecError(f"Whisper does not know the language {language!r}: do without error rates, or use: {codes}")
    return code


@torch.inference_mode()
def score_whisper(whisper: str, language: str, pair: Pair) -> Scores:
    text = pair.text or ""
    front, model = pretrained("WhisperProcessor", whisper), pretrained("WhisperForConditionalGeneration", whisper)
    multilingual = getattr(model.generation_config, "is_multilingual", True)
    if not multilingual and language != "en":
        raise CodecError(f"{whisper} knows only English")
    # On poor audio Whisper can repeat itself without end. Unchecked, one such clip would decide the folder's rate.
    length = len(text.split()) if language == "en" else len(front.tokenizer.tokenize(text))
    tokens = model.generate(
        front(pair.decoded, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features,
        language=language if multilingual else None,
        max_new_tokens=min(2 * length + 10, _MAX_TOKENS),
    )
    [heard] = front.batch_decode(tokens, skip_special_tokens=True)
    return {"cer" if language in UNSPACED else "wer": _compare(whisper, language, text, heard)}


@torch.inference_mode()
def score_ctc(ctc: str, whisper: str, pair: Pair) -> Scores:
    front, model = pretrained("Wav2Vec2Processor", ctc), pretrained("Wav2Vec2ForCTC", ctc)
    logits = model(front(pair.decoded, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values).logits
    [heard] = front.batch_decode(logits.argmax(-1))
    return {"wer_ctc": _compare(whisper, "en", pair.text or "", heard)}


def _compare(whisper: str, language: str, text: str, heard: str) -> Score:
    if language == "en":
        normalise = pretrained("WhisperProcessor", whisper).tokenizer.normalize
        said_units, heard_units = normalise(text).split(), normalise(heard).split()
    else:
        said_units, heard_units = plain_units(text, language), plain_units(heard, language)
    return error_rate(said_units, heard_units)._replace(heard=heard.strip())
