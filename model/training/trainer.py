"""Optimiser steps, on any device, and checkpoints of everything that they change."""

from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from torch import Tensor, nn

from contextcodec.model.codec import Codec, write_tensors
from contextcodec.model.config import SacConfig
from contextcodec.model.training.augment import Augmenter
from contextcodec.model.training.coding import Losses
from contextcodec.model.training.corpus import Corpus
from contextcodec.model.training.objective import Objective
from contextcodec.model.training.recipe import Recipe
from contextcodec.model.training.recogniser import Recogniser
from contextcodec.model.training.soap import Soap

GAN_BETAS, ADAMW_DECAY = (0.8, 0.99), 0.01
EAGER_STEPS = 3  # before a CUDA graph is captured: compilation, cuDNN's search and FFT plans happen in these


class Trainer(nn.Module):
    def __init__(self, codec: Codec, recipe: Recipe, recogniser: Recogniser | None, device: torch.device) -> None:
        super().__init__()
        on_gpu = device.type == "cuda"
        bf16 = torch.cuda.is_bf16_supported() if on_gpu else torch.cpu._is_avx512_bf16_supported()
        self.recipe, self.device, self.steps = recipe, device, 0
        self.objective = Objective(codec, recipe, recogniser, bf16).to(device).train()
        # Semantic tokens are worked out beforehand, so they fit only the corpus's own frames.
        rates, in_step = len(codec.wire.bitrates), isinstance(codec.config, SacConfig)
        self.augmenter = Augmenter(recipe.frames, rates, degraded=recipe.degraded, in_step=in_step)
        weights, critics = self._weights(), self.objective.adversary.parameters()
        decay = ADAMW_DECAY if recipe.adamw else 0.0
        self.optimiser = Soap(weights, 0, GAN_BETAS, decay) if recipe.adamw else Soap(weights, 1024 if on_gpu else 256)
        self.adversary_optimiser = Soap(critics, 0, GAN_BETAS, decay)
        self.to(device)
        self.refresh_steps = 400 if on_gpu else 40
        # A step is some thousands of small kernels, which Python launches more slowly than a GPU runs them.
        self.captures = on_gpu and not torch.distributed.is_initialized()
        self.graphs: dict[bool, tuple[torch.cuda.CUDAGraph, Losses]] = {}

    def study(self, corpus: Corpus, compiled: bool = False) -> None:
        """Before the first step on a corpus. A CUDA graph would go on reading the last one."""
        self.graphs = {}
        self.objective.study(corpus, compiled)

    def step(self, corpus: Corpus, progress: float) -> Losses:
        """`progress` is the share of the run that is done. The losses are valid until the next step."""
        recipe = self.recipe
        self.steps += 1
        rate = recipe.rate(self.steps, progress)
        self.optimiser.rate.fill_(recipe.learning_rate * rate)
        self.adversary_optimiser.rate.fill_(recipe.adversary_rate * max(rate, 0.25) or recipe.learning_rate * rate)
        adversarial = progress >= recipe.adversary_from
        if self.captures:
            if adversarial not in self.graphs:
                self.graphs = {adversarial: self._capture(corpus, adversarial)}
            graph, losses = self.graphs[adversarial]
            graph.replay()
        else:
            losses = self._update(corpus, adversarial)
        if self.steps % self.refresh_steps == 0 or self.steps in (1, 4, 16, 64):
            self.optimiser.refresh()
        return losses

    def save(self, path: Path, notes: dict[str, object]) -> None:
        write_tensors(path, self.state_dict(), self.objective.codec.notes() | {"steps": self.steps} | notes)

    def restore(self, tensors: dict[str, Tensor], steps: int) -> None:
        """Go on from a checkpoint, made on any device. The optimiser starts afresh only if `adamw` has changed."""
        # The longest side that SOAP rotates was set by the device on which the run began.
        sides = [state.shape[-1] for name, state in tensors.items() if fnmatchcase(name, "optimiser.*.basis")]
        if sides and not self.recipe.adamw:
            self.optimiser = Soap(self._weights(), max(sides)).to(self.device)
        self.steps, own = steps, self.state_dict()
        if own.keys() == tensors.keys() and all(own[name].shape == tensors[name].shape for name in own):
            self.load_state_dict(tensors)
        else:
            kept = {name: tensors[name] for name in own.keys() & tensors.keys() if not name.startswith("optimiser.")}
            self.load_state_dict(own | kept)

    def _weights(self) -> list[nn.Parameter]:
        return [*self.objective.codec.parameters(), *self.objective.coding.parameters()]

    def _update(self, corpus: Corpus, adversarial: bool) -> Losses:
        self.objective.zero_grad()
        losses: Losses = self.objective(self.augmenter(corpus, self.recipe.batch), adversarial)
        weights = asdict(self.recipe) | {"critic": 1.0}
        for name in ("adversarial", "matching") if self.recipe.adversary_head_start else ():
            weights[name] *= (self.adversary_optimiser.steps / self.recipe.adversary_head_start).clamp(max=1)
        torch.stack([loss * weights[name] for name, loss in losses.items()]).sum().backward()
        self.optimiser.step()
        self.objective.coding.after_step(self.objective.codec)
        if adversarial:
            self.adversary_optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def _capture(self, corpus: Corpus, adversarial: bool) -> tuple[torch.cuda.CUDAGraph, Losses]:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(EAGER_STEPS):
                self._update(corpus, adversarial)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            losses = self._update(corpus, adversarial)
        return graph, losses
