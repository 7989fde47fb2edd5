"""ContextCodec's ablations on the default model: equal short runs, two seeds each, scored and probed.

python -m benchmarks.papers.ablations CORPUS SPEECH_FOLDER ACCENTED_FOLDER DIALECTS.csv OUT

Runs and scores that OUT already holds are kept, so it goes on where it stopped.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import torch

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.evaluation import probes
from contextcodec.model.evaluation.metrics import make_metric
from contextcodec.model.evaluation.scores import Pair
from contextcodec.model.training.run import train
from contextcodec.model.training.start import Start

BITRATE, SEEDS, SCORED_EVERY = 500, (1, 2), 3
# The paper weighs alignment at 3 and 0.5 against a mel loss of 15. Our spectral loss has a weight of 1.
ARMS = {
    "alignment 3": [],
    "alignment 0": ["phonemes=0"],
    "no refinement": ["phases=1"],
    "distillation 3": ["phonemes=0", "distillation=0.2"],
    "no injection": ["injection=false"],
    "alignment 0.5": ["phonemes=0.0333"],
    "2 phases": ["phases=2"],
}
SHARED = ["steps=500", "batch=16", "frames=48", "learning_rate=1.5e-3", "warm_up_steps=40", "decay_from=0.3"]
SHARED += ["phonemes=0.2", "recogniser=0", "adversary_from=2", "degraded=false"]
# Every arm learns these anew, so that none has the shipped model's head start in the parts under test.
FRESH = [f"*.refiner.{part}.*" for part in ("project", "expand", "hidden", "shift", "scale")]


def score(codec: Codec, speech: list[probes.Item], accented: list[probes.Item]) -> dict[str, float]:
    metrics = [make_metric(measure, "en", "openai/whisper-base") for measure in ("pesq", "stoi", "whisper")]
    scores = defaultdict(list)
    for item in speech[::SCORED_EVERY]:
        pair = Pair(item.audio, codec(torch.tensor(item.audio)[None], BITRATE)[0].numpy(), item.text)
        for metric in filter(None, metrics):
            for name, result in metric.score(pair).items():
                scores[name].append(result)
    figures = {name: sum(s.total for s in parts) / sum(s.weight for s in parts) for name, parts in scores.items()}
    probed = probes.probe(codec, speech, BITRATE)["all"]
    probed["dialect"] = probes.probe(codec, accented, BITRATE)["all"]["dialect"]
    return figures | {name: 100 * result.accuracy for name, result in probed.items()}


def main(corpus: Path, speech_folder: Path, accented_folder: Path, dialects: Path, out: Path) -> None:
    speech, accented = (
        probes.read_items(speech_folder, {}),
        probes.read_items(accented_folder, probes.read_dialects(dialects)),
    )
    table = defaultdict(list)
    for seed in SEEDS:
        for arm, settings in ARMS.items():
            run = out / f"{arm.replace(' ', '-')}-seed-{seed}"
            if not (run / "scores.json").exists():
                torch.compiler.reset()
                fresh = FRESH if "injection=false" in settings else [*FRESH, "decoder.injects.*"]
                start, chosen = Start("default", fresh=fresh), [*SHARED, *settings, f"seed={seed}"]
                if not train(corpus, run, None, start, chosen, device="auto", recogniser="", compiled=True, sources=[]):
                    return
                (run / "scores.json").write_text(json.dumps(score(Codec.load(run / WEIGHTS), speech, accented)))
            table[arm].append(json.loads((run / "scores.json").read_text()))
    print("| Arm |", " | ".join(table["alignment 3"][0]), "|")
    for arm, runs in table.items():
        print(f"| {arm} |", " | ".join(" / ".join(f"{run[name]:.3f}" for run in runs) for name in runs[0]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "speech_folder", "accented_folder", "dialects", "out"):
        parser.add_argument(name, type=Path)
    main(**vars(parser.parse_args()))
