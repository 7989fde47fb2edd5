"""What frozen models make of the corpus. It is worked out once and kept beside the shards, since they are slow."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as distributed
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from contextcodec.model.config import FRAME, SUBFRAMES
from contextcodec.model.data.shards import read_shard
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.sac.tokenizer import Tokenizer
from contextcodec.model.training.corpus import Corpus
from contextcodec.streaming.storage import open_output

PIECE_FRAMES = 256  # a teacher hears this much at a time
VOICE_FRAMES = 64  # one speaker embedding stands for this much
VOICE_WIDTH = 256
WAV2VEC2, WAV2VEC2_WIDTH = "facebook/wav2vec2-base-960h", 768

Teach = Callable[[Tensor], Tensor]
"""From [1, samples] of one piece to [1, rows, channels], with rows evenly spread over it."""


class Teacher(NamedTuple):
    name: str
    """Of its folder in the corpus."""
    load: Callable[[torch.device, bool, bool], Teach]
    """From the device, and whether it may use bf16 and be compiled."""
    rows: int = PIECE_FRAMES


class Lesson(Module):
    """A teacher's row for each frame of a corpus."""

    def __init__(self, teacher: Teacher, corpus: Corpus, bf16: bool, compiled: bool) -> None:
        super().__init__()
        device, rows, first = corpus.audio.device, [], 0
        tables = _tables(teacher, corpus.paths, device, bf16, compiled)
        for table, frames in zip(tables, (corpus.hops // SUBFRAMES).tolist(), strict=True):
            rows.append(first + torch.arange(frames) * teacher.rows // PIECE_FRAMES)
            first += len(table)
        self.table, self.rows = (self.constant(torch.cat(parts).to(device)) for parts in (tables, rows))

    def forward(self, frame: Tensor) -> Tensor:
        return self.table[self.rows[frame % len(self.rows)]].float()


def _tables(teacher: Teacher, shards: list[Path], device: torch.device, bf16: bool, compiled: bool) -> list[Tensor]:
    """[rows, channels] for each shard, which is padded to whole pieces."""
    paths = [path.parent / "teachers" / re.sub(r"\W+", "-", teacher.name) / f"{path.stem}.npy" for path in shards]
    shared = distributed.is_initialized()
    rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
    pairs = list(zip(shards, paths, strict=True))[rank::ranks]
    if missing := [(shard, path) for shard, path in pairs if not path.exists() or _made(path) < _made(shard)]:
        teach, size = teacher.load(device, bf16, compiled), PIECE_FRAMES * FRAME
        for shard, path in tqdm(missing, teacher.name, unit="speaker"):
            audio = torch.from_numpy(read_shard(shard).audio).to(device) / 32768
            with torch.no_grad():
                rows = [teach(piece[None])[0] for piece in F.pad(audio, (0, -len(audio) % size)).split(size)]
            with open_output(path) as file:
                np.save(file, torch.cat(rows).half().cpu().numpy())
    if shared:
        distributed.barrier()
    return [torch.from_numpy(np.load(path)) for path in paths]


def _made(path: Path) -> float:
    return path.stat().st_mtime


def load_tokenizer(source: str, device: torch.device, bf16: bool, compiled: bool) -> Teach:
    """The tokenizer's continuous features, one for each frame."""
    tokenizer = Tokenizer(source, PIECE_FRAMES).to(device)

    def teach(audio: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            return tokenizer.forward(audio, tokenizer.initial_state(1))[0]

    return torch.compile(teach, dynamic=False, disable=not compiled)


def _load_resemblyzer(device: torch.device, bf16: bool, compiled: bool) -> Teach:
    """Resemblyzer's speaker embeddings."""
    from contextcodec.model.evaluation.speaker import embed_voice

    def teach(audio: Tensor) -> Tensor:
        parts = audio.cpu().numpy().reshape(-1, VOICE_FRAMES * FRAME)
        return torch.from_numpy(np.stack([embed_voice(part) for part in parts]))[None]

    return teach


def _load_wav2vec2(device: torch.device, bf16: bool, compiled: bool) -> Teach:
    """The mean of all of wav2vec 2.0's hidden layers, one for each frame."""
    from contextcodec.model.evaluation.hub import pretrained

    model = pretrained("Wav2Vec2Model", WAV2VEC2).to(device)

    def teach(audio: Tensor) -> Tensor:
        # Its windows are 400 samples long and 320 apart, so this gives exactly two to a frame.
        audio = F.pad(F.layer_norm(audio, audio.shape[1:]), (40, 40))
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            layers = model(audio, output_hidden_states=True).hidden_states
        return torch.stack(layers).float().mean(0).view(1, -1, 2, WAV2VEC2_WIDTH).mean(2)

    return teach


VOICE = Teacher("resemblyzer", _load_resemblyzer, PIECE_FRAMES // VOICE_FRAMES)
LAYERS = Teacher(WAV2VEC2, _load_wav2vec2)
