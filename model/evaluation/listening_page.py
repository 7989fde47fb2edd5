"""The listening test as one HTML page that holds its own audio and scripts."""

import base64
import json
from collections.abc import Sequence

from contextcodec.model.evaluation.cache import digest
from contextcodec.model.evaluation.listening import Comparison
from contextcodec.model.evaluation.loudness import match_loudness
from contextcodec.model.evaluation.page import render_template, sound_url


def render_listening_page(comparisons: Sequence[Comparison]) -> str:
    sounds: dict[str, str] = {}
    trials = []
    for excerpt in dict.fromkeys(comparison.excerpt for comparison in comparisons):
        pairs = [comparison.codecs for comparison in comparisons if comparison.excerpt is excerpt]
        codecs = [codec for codec in excerpt.outputs if any(codec in pair for pair in pairs)]
        matched, lufs = match_loudness([excerpt.reference, *(excerpt.outputs[codec] for codec in codecs)])
        names = [digest(audio).hex()[:16] for audio in matched]
        sounds.update(zip(names, map(sound_url, matched), strict=True))
        outputs = dict(zip(codecs, names[1:], strict=True))
        shared = {"clip": excerpt.clip, "condition": excerpt.condition, "reference": names[0], "lufs": round(lufs, 1)}
        trials += [{**shared, "codecs": pair, "sounds": [outputs[codec] for codec in pair]} for pair in pairs]
    # Encoded so that a look at the source does not unblind a listener. It is no secret from one who decodes it.
    key = base64.b64encode(json.dumps(trials).encode()).decode()
    test = {"id": digest(key).hex()[:12], "key": key, "sounds": dict(sorted(sounds.items()))}
    return render_template("listening.html", test=test, count=len(trials))
