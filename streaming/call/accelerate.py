"""Playing speech faster at the same pitch, as NetEQ does: whole pitch periods are overlapped and added."""

import numpy as np

from contextcodec.streaming.arrays import Audio

MAX_CARRY = 240
"""In samples. A cut fits the pitch and not the clock, so up to this many are left over. It is a period of 67 Hz."""
_MIN_CUT, _OVERLAP, _STEP = 32, 160, 80
_GOOD_MATCH = 0.9
_RAMP = ((np.arange(_OVERLAP) + 0.5) / _OVERLAP).astype(np.float32)


def accelerate(audio: Audio, length: int) -> Audio:
    """The same sound in `length` samples, or up to `MAX_CARRY` more. It starts and ends as `audio` does.

    It makes one cut, where the sound is most like itself a little later. A poor cut is put off while the carry allows.
    """
    surplus = len(audio) - length
    shortest, samples = max(_MIN_CUT, surplus - MAX_CARRY), audio.astype(np.float64)
    sums = np.concatenate([[0], np.cumsum(samples**2)])
    energies = sums[_OVERLAP:] - sums[:-_OVERLAP]
    best, start, cut = -np.inf, 0, 0
    for at in range(0, length - _OVERLAP + 1, _STEP):
        products = np.correlate(samples[at + shortest : at + surplus + _OVERLAP], samples[at : at + _OVERLAP])
        # Unlike a plain correlation, this is 1 only if the levels are equal too, so that onsets are spared.
        matches = 2 * products / (energies[at] + energies[at + shortest : at + surplus + 1] + 1e-9)
        if matches[index := int(matches.argmax())] > best:
            best, start, cut = matches[index], at, shortest + index
    if surplus <= MAX_CARRY and (best < _GOOD_MATCH or cut == surplus):  # The longest cut may be short of a period.
        return audio
    blend = (1 - _RAMP) * audio[start : start + _OVERLAP] + _RAMP * audio[start + cut : start + cut + _OVERLAP]
    return np.concatenate([audio[:start], blend, audio[start + cut + _OVERLAP :]])
