"""A prepared corpus or a portion of one, held on the training device so that drawing a batch needs no host."""

import math
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from contextcodec.model.config import FRAME, HOP, SUBFRAMES
from contextcodec.model.data.shards import NOISE_FOLDER, UNLABELLED, Shard, read_pcm, read_shard
from contextcodec.model.networks.layers import Module
from contextcodec.streaming.errors import CodecError

PHONES = 512  # the most phoneme symbols that a corpus may use
NO_PHONE = -1
# Playing speech faster or slower makes new voices. Each speed gives a transform length with small factors.
SPEEDS = (1.0, 0.9375, 1.125, 0.875, 1.0, 1.0546875, 0.984375, 1.171875, 0.84375, 1.0, 1.09375, 0.9)


class Clips(NamedTuple):
    """`audio` is [rows, samples]. The labels are [rows, sub-frames], at the sub-frames' centres."""

    audio: Tensor
    pitch: Tensor
    confidence: Tensor
    phones: Tensor
    frame: Tensor
    """Where in the corpus each frame is from, [rows, frames]."""


def split_speakers(folder: Path) -> tuple[list[Path], list[Path]]:
    """Shards for training and for validation. One speaker in 25 is held out, by a hash of the name."""
    shards = sorted(folder.glob("*.npz"))
    if not shards:
        raise CodecError(f"{folder} holds no prepared speech; make it with `contextcodec prepare`")
    held_out = [path for path in shards if zlib.crc32(path.stem.encode()) % 25 == 0]
    if len(held_out) in (0, len(shards)):
        held_out = [min(shards, key=lambda path: path.stat().st_size)] if len(shards) > 1 else []
    return [path for path in shards if path not in held_out], held_out


class Corpus(Module):
    """The speakers lie end to end, so a clip may run from one into the next, as a conversation does."""

    def __init__(self, shard_paths: list[Path], favour: str = "*", phonemes: Iterable[str] = ()) -> None:
        """With the `phonemes` of a whole corpus, every portion of it numbers them alike."""
        super().__init__()
        with ThreadPoolExecutor() as pool:
            shards = [_whole_frames(shard) for shard in pool.map(read_shard, shard_paths)]
        self.paths = shard_paths
        symbols = [np.unique(shard.phones, return_inverse=True) for shard in shards]
        names = sorted({UNLABELLED, *phonemes, *(name for used, _ in symbols for name in used)})
        if len(names) > PHONES:
            raise CodecError(f"the corpus uses {len(names)} phoneme symbols; the limit is {PHONES}")
        phones = [(np.searchsorted(names, used)[index] + NO_PHONE).astype(np.int16) for used, index in symbols]
        self.audio, self.pitch, self.confidence, self.phones = (
            self.constant(torch.from_numpy(np.concatenate(parts)))
            for parts in (*list(zip(*shards, strict=True))[:3], phones)
        )
        hops = torch.tensor([len(shard.pitch) for shard in shards])
        # Less than in proportion to their length, so that a few long speakers do not fill the batches.
        weight = hops**0.75 * torch.tensor([1 + path.match(favour) for path in shard_paths])
        self.hops, self.starts = self.constant(hops), self.constant(hops.cumsum(0) - hops)
        self.chances = self.constant(weight.cumsum(0) / weight.sum())
        recordings = [read_pcm(path) for path in sorted((shard_paths[0].parent / NOISE_FOLDER).glob("*"))]
        self.noise = self.constant(torch.from_numpy(np.concatenate([*recordings, np.zeros(1, np.int16)])))

    def draw(self, rows: int, samples: int, in_step: bool = False) -> Clips:
        """Random clips in random order, at many speeds. Or else `in_step`: the corpus's own frames, as they are."""
        device = self.audio.device
        speaker = torch.searchsorted(self.chances, torch.rand(rows, device=device)).clamp(max=len(self.hops) - 1)
        first = self.starts[speaker] + (torch.rand(rows, device=device) * self.hops[speaker]).long()
        first, speeds = (first - first % SUBFRAMES, (1.0,)) if in_step else (first, SPEEDS)
        centres = torch.arange(samples // HOP, device=device) - 1
        audio, places, octaves = [], [], []
        for start, speed in zip(first[:, None].tensor_split(min(rows, len(speeds))), speeds, strict=False):
            length = 2 * round(samples * speed / 2)
            clip = _wrapped(self.audio, start * HOP + torch.arange(length, device=device)) / 32768
            if length != samples:
                spectrum = torch.view_as_real(torch.fft.rfft(clip, norm="forward"))
                spectrum = F.pad(spectrum, (0, 0, 0, samples // 2 - length // 2))
                clip = torch.fft.irfft(torch.view_as_complex(spectrum.contiguous()), samples, norm="forward")
            audio.append(clip)
            places.append((centres * (length / samples)).expand(len(start), -1))
            octaves.append(torch.full_like(places[-1], math.log2(length / samples)))
        place = torch.cat(places)
        below, share = first[:, None] + place.floor().long(), place - place.floor()
        pitch, confidence = (
            torch.lerp(_wrapped(labels, below), _wrapped(labels, below + 1), share)
            for labels in (self.pitch, self.confidence)
        )
        phones = _wrapped(self.phones, below + share.round().long()).long()
        frame = below[:, SUBFRAMES // 2 :: SUBFRAMES] // SUBFRAMES
        order = torch.rand(rows, device=device).argsort()
        return Clips(*(x[order] for x in (torch.cat(audio), pitch + torch.cat(octaves), confidence, phones, frame)))

    def draw_noise(self, rows: int, samples: int) -> Tensor:
        """Silence, if the corpus has no noise recordings."""
        start = torch.randint(len(self.noise), (rows, 1), device=self.noise.device)
        return _wrapped(self.noise, start + torch.arange(samples, device=start.device)) / 32768


def _whole_frames(shard: Shard) -> Shard:
    frames = len(shard.pitch) // SUBFRAMES
    return Shard(shard.audio[: frames * FRAME], *(labels[: frames * SUBFRAMES] for labels in shard[1:]))  # type: ignore[arg-type]


def _wrapped(values: Tensor, index: Tensor) -> Tensor:
    return values[index % len(values)]
