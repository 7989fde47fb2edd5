"""The whole model, and its weights on disk."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from contextcodec.model.config import BITRATES, BLOCK, FRAME, LAG, ModelConfig
from contextcodec.model.decoder import Decoder
from contextcodec.model.encoder import Encoder
from contextcodec.model.layers import Module
from contextcodec.model.phases import modes
from contextcodec.model.refiner import Refiner
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.storage import open_output

WEIGHTS = "weights.safetensors"


class Codec(Module):
    """One set of weights serves both bit rates. The two ends share the refiner's."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.training_data: list[str] = []
        refiner = Refiner(config.width)
        self.encoder, self.decoder = Encoder(config, refiner), Decoder(config, refiner)

    @torch.no_grad()
    def forward(self, audio: Tensor, bitrate: int, lost: Tensor | None = None) -> Tensor:
        """The round trip of whole clips, [rows, samples], aligned with the input."""
        rows, samples = audio.shape
        padded = F.pad(audio, (0, LAG + -(samples + LAG) % BLOCK))
        rate = torch.full((rows, 1), BITRATES.index(bitrate), device=audio.device)
        mode = modes(rate, padded.shape[1] // FRAME)
        symbols, _ = self.encoder.encode(padded, mode, self.encoder.initial_state(rows))
        lost = torch.zeros_like(mode, dtype=torch.bool) if lost is None else lost
        decoded, _ = self.decoder.decode(symbols, mode, lost, self.decoder.initial_state(rows))
        return decoded[:, LAG : LAG + samples]

    def notes(self) -> dict[str, object]:
        """What a weights file or a checkpoint says of the model, beside its tensors."""
        return {"config": asdict(self.config), "training_data": self.training_data}

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> "Codec":
        """That model, with random weights."""
        codec = cls(ModelConfig(**notes["config"]))
        codec.training_data = notes["training_data"]
        return codec

    def save(self, path: Path) -> None:
        """In half precision, which halves the file and costs no measurable quality."""
        tensors = {name: weight.detach().half() for name, weight in self.named_parameters()}
        write_tensors(path, tensors, self.notes())

    @classmethod
    def load(cls, path: Path) -> "Codec":
        tensors, notes = read_tensors(path)
        try:
            codec = cls.from_notes(notes)
            for name, weight in codec.named_parameters():
                weight.data.copy_(tensors[name])
        except (KeyError, TypeError, RuntimeError) as error:
            raise CodecError(f"{path} does not hold this codec's weights") from error
        return codec.eval()


def write_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, object]) -> None:
    """Replaces `path` in one step, so that an interruption leaves the old file whole."""
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with open_output(path) as file:
        file.write(save(copies, {"contextcodec": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(file.metadata()["contextcodec"])  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise CodecError(f"cannot read weights from {path}: {error}") from error
