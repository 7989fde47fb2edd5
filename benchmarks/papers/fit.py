"""Each preset at full size, from random weights: steps of its own recipe, and then a fit to a single clip.

python -m benchmarks.papers.fit CORPUS OUT [PRESET ...]

The fit leaves out the discriminators and the recogniser, which cost more than the codec. OUT gets each fitted model.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pystoi
import torch

from contextcodec.model.codec import Codec
from contextcodec.model.config import FRAME, SAMPLE_RATE, SUBFRAMES
from contextcodec.model.data.shards import Shard, read_shard, write_shard
from contextcodec.model.training.augment import Batch
from contextcodec.model.training.corpus import Clips, Corpus, split_speakers
from contextcodec.model.training.presets import PRESETS
from contextcodec.model.training.recogniser import Recogniser
from contextcodec.model.training.trainer import Trainer

CPU = torch.device("cpu")
FIRST_FRAME, SPOKEN_FRAMES, SILENT_FRAMES = 10, 24, 4
RECIPE_STEPS, MOST_STEPS, CHECK_EVERY, FITTED_STOI = 2, 1000, 25, 0.9


def one_clip(source: Path, folder: Path) -> Corpus:
    """A second of speech, and silence in which the codec's delay runs out."""
    shard = read_shard(source)
    parts = []
    for values, size in zip(shard, (FRAME, *[SUBFRAMES] * 3), strict=True):
        spoken = values[FIRST_FRAME * size :][: SPOKEN_FRAMES * size]
        parts.append(np.concatenate([spoken, np.zeros(SILENT_FRAMES * size, values.dtype)]))
    write_shard(folder / "clip.npz", Shard(*parts))
    return Corpus([folder / "clip.npz"])


class SameBatch(torch.nn.Module):
    """In place of the augmenter: the clip as the encoder's networks get it, after any wait for semantic tokens."""

    def __init__(self, corpus: Corpus, codec: Codec) -> None:
        super().__init__()
        frames = SPOKEN_FRAMES + SILENT_FRAMES
        parts = corpus.audio / 32768, corpus.pitch, corpus.confidence, corpus.phones.long(), torch.arange(frames)
        clips = Clips(*(x.roll(codec.wire.lag // FRAME * len(x) // frames)[None] for x in parts))
        rate = torch.full((1, frames), len(codec.wire.bitrates) - 1)
        self.batch = Batch(clips.audio, torch.ones(1, 1), clips, rate, rate < 0)

    def forward(self, corpus: Corpus, rows: int) -> Batch:
        return self.batch


def recipe_steps(name: str, corpus: Corpus) -> dict[str, object]:
    """With every loss, on two clips. The papers' eight would take over 16 GB here."""
    recipe = replace(PRESETS[name].recipe, batch=2)
    recogniser = Recogniser("openai/whisper-tiny") if recipe.recogniser else None
    trainer = Trainer(Codec(PRESETS[name].config), recipe, recogniser, CPU)
    trainer.study(corpus)
    for _ in range(RECIPE_STEPS):
        began = time.process_time()
        losses = trainer.step(corpus, recipe.adversary_from)
    critics = sum(weight.numel() for weight in trainer.objective.adversary.parameters())
    return {"step_cpu_s": time.process_time() - began, "discriminators": critics} | {
        k: float(v) for k, v in losses.items()
    }


def fit(name: str, corpus: Corpus, out: Path) -> dict[str, object]:
    config, recipe = PRESETS[name]
    codec, audio = Codec(config), corpus.audio[None] / 32768
    trainer = Trainer(codec, replace(recipe, muted=0, adversary_from=2, warm_up_steps=20), None, CPU)
    trainer.study(corpus)
    trainer.add_module("augmenter", SameBatch(corpus, codec))
    scores = []
    while True:
        decoded = codec.eval()(audio, max(codec.wire.bitrates))
        scores.append(round(pystoi.stoi(audio[0].numpy(), decoded[0].numpy(), SAMPLE_RATE), 3))
        if scores[-1] >= FITTED_STOI or trainer.steps >= MOST_STEPS:
            codec.save(out / f"{name}.safetensors")
            return {"steps": trainer.steps, "stoi": scores}
        codec.train()
        for _ in range(CHECK_EVERY):
            losses = trainer.step(corpus, 0)
        print(name, trainer.steps, scores[-1], {k: round(float(v), 3) for k, v in losses.items()}, file=sys.stderr)


def main(corpus: Path, out: Path, presets: list[str]) -> None:
    torch.set_flush_denormal(True)
    out.mkdir(parents=True, exist_ok=True)
    shards = split_speakers(corpus)[0]
    for name in presets or PRESETS:
        torch.manual_seed(0)
        print(json.dumps({"preset": name} | fit(name, one_clip(shards[0], out), out)), flush=True)
        print(json.dumps({"preset": name} | recipe_steps(name, Corpus(shards))), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("presets", nargs="*")
    main(**vars(parser.parse_args()))
