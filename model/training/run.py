"""A training run from start to end: set-up, the schedule, progress, validation and checkpoints."""

import contextlib
import json
import math
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import Tensor
from tqdm import tqdm

from contextcodec.model.codec import WEIGHTS, Codec, read_tensors
from contextcodec.model.config import BLOCK
from contextcodec.model.training.corpus import Corpus, split_speakers
from contextcodec.model.training.portions import Portions
from contextcodec.model.training.recipe import Recipe, apply
from contextcodec.model.training.recogniser import Recogniser
from contextcodec.model.training.start import Start
from contextcodec.model.training.trainer import Trainer
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.storage import on_signals

CHECKPOINT, LOG = "checkpoint.safetensors", "log.jsonl"
SAVE_EVERY_S, DEFAULT_MINUTES = 120, 60
LONGEST_STEP_S = 10  # time beyond this in one step went to compiling or to a pause, and is not training time
VALIDATION_CLIPS, VALIDATION_SAMPLES = 32, 24 * BLOCK


def train(
    corpus_folder: Path,
    run_folder: Path,
    minutes: float | None,
    start: Start,
    settings: list[str],
    *,
    device: str,
    recogniser: str,
    compiled: bool | None,
    sources: list[str],
) -> bool:
    """Train until the run has had `minutes` in all, or the recipe's steps. It goes on from its checkpoint, if any.

    `settings` change the recipe, and a new run's model. Returns False if a signal stopped the run early, in which
    case its checkpoint is up to date.
    """
    checkpoint = run_folder / CHECKPOINT
    tensors, notes = read_tensors(checkpoint) if checkpoint.exists() else ({}, {})
    with _process_group(device) as (where, rank):
        if notes:
            codec = Codec.from_notes(notes)
            config, recipe = apply(settings, codec.config, Recipe.stored(notes["recipe"]))
            if config != codec.config:
                raise CodecError(f"the model in {run_folder} cannot change: start a new run, with --model {run_folder}")
        else:
            preset = start.preset()
            config, recipe = apply(settings, preset.config, preset.recipe_on(where.type))
            torch.manual_seed(recipe.seed)  # every process must start with the same weights
            codec = start.codec(config)
        training, held_out = split_speakers(corpus_folder)
        codec.training_data = list(dict.fromkeys(codec.training_data + sources))
        trainer = Trainer(codec, recipe, Recogniser(recogniser) if recipe.recogniser else None, where)
        if notes:
            trainer.restore(tensors, notes["steps"])
        if compiled is None:  # The waveform networks and their discriminators take far longer to compile.
            compiled = not config.waveform
        if compiled:
            trainer.objective.compile_parts()
        validation = None
        if held_out and rank == 0:
            torch.manual_seed(0)
            validation = Corpus(held_out).draw(VALIDATION_CLIPS, VALIDATION_SAMPLES, in_step=True).audio.to(where)
        corpora = _corpora(Portions(training, recipe), trainer, compiled)
        elapsed = notes.get("elapsed_s", 0.0)
        torch.manual_seed((int(elapsed * 1000) * 4096 + rank + 1) * 4096 + recipe.seed)
        run_folder.mkdir(parents=True, exist_ok=True)
        if minutes is None:
            minutes = math.inf if recipe.steps else DEFAULT_MINUTES
        return _run(trainer, corpora, validation, run_folder if rank == 0 else None, elapsed, minutes * 60)


def _corpora(portions: Portions, trainer: Trainer, compiled: bool) -> Iterator[Corpus]:
    """The one for each next step."""
    while True:
        number = portions.number(trainer.steps)
        corpus = portions.load(number).to(trainer.device)
        trainer.study(corpus, compiled)
        while portions.number(trainer.steps) == number:
            yield corpus
        corpus.to_empty(device="meta")  # Or the device would need room for two.


def _run(
    trainer: Trainer,
    corpora: Iterator[Corpus],
    validation: Tensor | None,
    folder: Path | None,
    elapsed: float,
    budget: float,
) -> bool:
    """Only the process with a `folder` reports and saves."""

    def progress() -> float:
        """A recipe's steps set the schedule, if it has any. The clock may still end the run."""
        return trainer.steps / trainer.recipe.steps if trainer.recipe.steps else elapsed / max(budget, 1e-9)

    def finished() -> bool:
        return elapsed >= budget or progress() >= 1

    style = "{percentage:3.0f}%|{bar:20}| {remaining} left{postfix}"
    bar = tqdm(total=1, initial=min(progress(), 1), bar_format=style, mininterval=1, disable=folder is None)
    history: list[dict[str, float]] = []
    saved_at, stopped = elapsed, False
    signals: list[int] = []  # Each ends the run after the step in progress.
    with bar, on_signals(signals.append, signal.SIGINT):
        while not finished() and not stopped:
            corpus, began = next(corpora), time.monotonic()
            losses = trainer.step(corpus, progress())
            history.append(dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True)))
            took, stop = _agree([min(time.monotonic() - began, LONGEST_STEP_S), bool(signals)], trainer.device)
            elapsed, stopped = elapsed + took, bool(stop)
            bar.set_postfix(step=trainer.steps, spectrum=f"{history[-1]['spectrum']:.3f}", refresh=False)
            bar.update(min(progress(), 1) - bar.n)
            if stopped or finished() or elapsed >= saved_at + SAVE_EVERY_S:
                if folder:
                    bar.write(_save(trainer, folder, elapsed, history, validation))
                saved_at, history = elapsed, []
    return finished()


def _save(
    trainer: Trainer, folder: Path, elapsed: float, history: list[dict[str, float]], validation: Tensor | None
) -> str:
    """Write the checkpoint, the weights and a line of the log, and return that line."""
    trainer.save(folder / CHECKPOINT, {"elapsed_s": elapsed, "recipe": asdict(trainer.recipe)})
    trainer.objective.codec.save(folder / WEIGHTS)
    record = {"step": trainer.steps, "minutes": elapsed / 60}
    for name in history[-1]:
        values = [losses[name] for losses in history if name in losses]
        record[name] = sum(values) / len(values)
    if validation is not None:
        rates = trainer.objective.codec.wire.bitrates
        record |= {f"validation_{rate}": trainer.objective.validate(validation, rate) for rate in rates}
    line = json.dumps({name: round(value, 4) for name, value in record.items()})
    with (folder / LOG).open("a") as log:
        print(line, file=log)
    return line


@contextlib.contextmanager
def _process_group(device: str) -> Iterator[tuple[torch.device, int]]:
    """This process's device and rank. Under `torchrun`, it joins the others."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        if not torch.cuda.is_available():
            raise CodecError("torch finds no CUDA device")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
        torch.set_float32_matmul_precision("high")
    with contextlib.ExitStack() as undo:
        torch.set_flush_denormal(True)
        undo.callback(torch.set_flush_denormal, False)  # It changes the caller's arithmetic too, outside torch.
        if distributed.is_torchelastic_launched():
            distributed.init_process_group("nccl" if device == "cuda" else "gloo")
            undo.callback(distributed.destroy_process_group)
        yield torch.device(device), distributed.get_rank() if distributed.is_initialized() else 0


def _agree(values: list[float], device: torch.device) -> list[float]:
    """The largest of each value over all processes, so that they keep one schedule and stop together."""
    if not distributed.is_initialized():
        return values
    shared = torch.tensor(values, device=device)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.tolist()
