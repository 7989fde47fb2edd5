"""Makes the metrics that were asked for. Each is imported only then, since some take seconds."""

from functools import partial

from contextcodec.model.evaluation.scores import Metric
from contextcodec.model.evaluation.signal_measures import score_pesq, score_stoi

MEASURES = ("pesq", "stoi", "whisper", "ctc", "dnsmos", "speaker")
_CTC = "facebook/wav2vec2-base-960h"


def make_metric(measure: str, language: str, whisper: str) -> Metric | None:
    """None if the measure does not apply to the language."""
    match measure:
        case "pesq":
            return Metric(measure, "ITU-T P.862.2, or P.862.1 for narrowband", score_pesq)
        case "stoi":
            return Metric(measure, "classic STOI", score_stoi)
        case "dnsmos":
            from contextcodec.model.evaluation.opinion import score_opinion

            return Metric(measure, "DNSMOS P.835 overall, and DNSMOS P.808", score_opinion)
        case "speaker":
            from contextcodec.model.evaluation.speaker import score_speaker

            return Metric(measure, "cosine of Resemblyzer's GE2E embeddings", score_speaker)
    from contextcodec.model.evaluation.recognisers import language_code, score_ctc, score_whisper

    code = language_code(language)
    if measure == "whisper":
        return Metric(measure, f"{whisper}, language {code}", partial(score_whisper, whisper, code), needs_text=True)
    return Metric(measure, _CTC, partial(score_ctc, _CTC, whisper), needs_text=True) if code == "en" else None
