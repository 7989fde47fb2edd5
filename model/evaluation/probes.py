"""Linear probes: what a logistic regression can read from a model's features, averaged over a phone or an utterance."""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from contextcodec.model.codec import Codec
from contextcodec.model.config import FRAME, HOP
from contextcodec.model.data.labels import SILENCE, label_phones
from contextcodec.model.data.layouts import find_utterances
from contextcodec.model.data.prepare import read_speech
from contextcodec.model.data.shards import UNLABELLED
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE, hidden_symbols
from contextcodec.streaming.errors import CodecError

FOLDS = 3
LONGEST_S = 60  # of an utterance. The torch model takes it whole, and attention's memory grows with its square.


class Item(NamedTuple):
    audio: Audio
    text: str | None
    phones: list[str]
    """One for every 10 ms."""
    speaker: str
    dialect: str | None


class Probed(NamedTuple):
    accuracy: float
    chance: float
    """What always giving the commonest answer would score."""
    examples: int
    classes: int


def read_dialects(path: Path) -> dict[str, str]:
    """From rows of `speaker,dialect`."""
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(path.read_text("utf-8-sig").splitlines())]
    except UnicodeDecodeError as error:
        raise CodecError(f"{path} is not UTF-8 text") from error
    for number, row in enumerate(rows, 1):
        if any(row) and (len(row) != 2 or not all(row)):
            raise CodecError(f"line {number} of {path} is not a speaker, a comma and a dialect")
    return {row[0]: row[1] for row in rows if any(row)}


def read_items(folder: Path, dialects: Mapping[str, str]) -> list[Item]:
    """A folder in any layout that `prepare` reads, at one level."""
    items = []
    for found in tqdm(find_utterances(folder), "labelling", unit="clip", disable=None):
        if (audio := read_speech(found.path)) is None:
            continue
        if len(audio) > LONGEST_S * SAMPLE_RATE:
            raise CodecError(f"{found.path} is over {LONGEST_S} s long: the probes need single utterances")
        phones = label_phones(audio, found.text, found.textgrid)
        items.append(Item(audio, found.text, phones, found.speaker, dialects.get(found.speaker)))
    if not items:
        raise CodecError(f"{folder} holds no readable speech")
    if dialects and not any(item.dialect for item in items):
        raise CodecError(f"no speaker in {folder} has a dialect; their names are like {items[0].speaker!r}")
    return items


@torch.no_grad()
def features(codec: Codec, audio: Audio, bitrate: int, only: Sequence[str | None]) -> list[NDArray[np.float32]]:
    """[hops, channels] for each stream alone, or all for None: the restored context, or SAC's fused features."""
    symbols, mode = codec.symbols(torch.tensor(audio)[None], bitrate)
    found = []
    for stream in only:
        kept = symbols.index_fill(2, torch.tensor(hidden_symbols(codec.wire.streams, stream), dtype=torch.long), -1)
        steps = codec.decoder.restore(kept, mode, mode < 0, codec.decoder.network_state(1))[0].features[0]
        sample = torch.arange(len(audio) // HOP) * HOP + codec.wire.lag
        found.append(steps[sample * len(steps) // (mode.shape[1] * FRAME)].numpy())
    return found


def probe(codec: Codec, items: Sequence[Item], bitrate: int) -> dict[str, dict[str, Probed]]:
    """By stream, then by what is read. A probe is left out if the items have too few labels for it."""
    only = [None, *codec.wire.streams]
    every = [features(codec, item.audio, bitrate, only) for item in tqdm(items, "coding", unit="clip", disable=None)]
    return {name or "all": _probe(items, hops) for name, hops in zip(only, zip(*every, strict=True), strict=True)}


def _probe(items: Sequence[Item], hops: Sequence[NDArray[np.float32]]) -> dict[str, Probed]:
    """Phones and dialects are read from speakers that the regression has not seen."""
    phones, speakers, dialects = [], [], []
    for number, (item, rows) in enumerate(zip(items, hops, strict=True)):
        for phone, places in groupby(range(len(rows)), item.phones.__getitem__):
            if phone not in (UNLABELLED, SILENCE):
                phones.append((rows[list(places)].mean(0), phone, item.speaker))
        speakers.append((rows.mean(0), item.speaker, str(number)))
        if item.dialect:
            dialects.append((rows.mean(0), item.dialect, item.speaker))
    results = {"phone": _read(phones, False), "speaker": _read(speakers, True), "dialect": _read(dialects, True)}
    return {name: result for name, result in results.items() if result}


def _read(examples: Sequence[tuple[NDArray[np.float32], str, str]], balanced: bool) -> Probed | None:
    """Cross-validated, from (vector, label, group). No group is on both sides of a fold."""
    groups = Counter(label for label, _ in {example[1:] for example in examples})
    kept = [example for example in examples if groups[example[1]] >= FOLDS]
    counts = Counter(label for _, label, _ in kept)
    if len(counts) < 2:
        return None
    vectors, labels, owners = map(np.array, zip(*kept, strict=True))
    regression = LogisticRegression(C=0.1, max_iter=1000, class_weight="balanced" if balanced else None)
    folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0)
    guesses = cross_val_predict(make_pipeline(StandardScaler(), regression), vectors, labels, groups=owners, cv=folds)
    accuracy = (balanced_accuracy_score if balanced else accuracy_score)(labels, guesses)
    chance = 1 / len(counts) if balanced else max(counts.values()) / len(kept)
    return Probed(float(accuracy), chance, len(kept), len(counts))
