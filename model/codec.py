"""The whole model, and its weights on disk."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from contextcodec.model.config import BLOCK, FAMILIES, FRAME, Config, ModelConfig, PaperConfig, SacConfig
from contextcodec.model.networks.decoder import Decoder
from contextcodec.model.networks.encoder import Encoder
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.paper.decoder import PaperDecoder
from contextcodec.model.networks.paper.encoder import PaperEncoder
from contextcodec.model.networks.paper.refiner import ScalarRefiner
from contextcodec.model.networks.phases import modes
from contextcodec.model.networks.refiner import VectorRefiner
from contextcodec.model.networks.sac.decoder import SacDecoder, SmallSacDecoder
from contextcodec.model.networks.sac.encoder import SacEncoder, SmallSacEncoder
from contextcodec.model.networks.sac.streams import Streams
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.storage import open_output

WEIGHTS = "weights.safetensors"


class Codec(Module):
    """Any model. The two ends share the weights of whatever both must compute alike."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.wire = config, config.wire()
        self.training_data: list[str] = []
        self.encoder, self.decoder = _ends(config)

    @torch.no_grad()
    def forward(self, audio: Tensor, bitrate: int, lost: Tensor | None = None) -> Tensor:
        """The round trip of whole clips, [rows, samples], aligned with the input."""
        symbols, mode = self.symbols(audio, bitrate)
        lost = torch.zeros_like(mode, dtype=torch.bool) if lost is None else lost
        decoded: Tensor = self.decoder.decode(symbols, mode, lost, self.decoder.initial_state(len(audio)))[0]
        return decoded[:, self.wire.lag :][:, : audio.shape[1]]

    @torch.no_grad()
    def symbols(self, audio: Tensor, bitrate: int) -> tuple[Tensor, Tensor]:
        """Of whole clips, padded to carry their last samples in whole blocks. And each frame's mode."""
        (rows, samples), lag = audio.shape, self.wire.lag
        padded = F.pad(audio, (0, lag + -(samples + lag) % BLOCK))
        rate = torch.full((rows, 1), self.wire.bitrates.index(bitrate), device=audio.device)
        mode = modes(rate, padded.shape[1] // FRAME)
        return self.encoder.encode(padded, mode, self.encoder.initial_state(rows))[0], mode

    def notes(self) -> dict[str, object]:
        """What a weights file or a checkpoint says of the model, beside its tensors."""
        family = next(name for name, kind in FAMILIES.items() if isinstance(self.config, kind))
        return {"family": family, "config": asdict(self.config), "training_data": self.training_data}

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> "Codec":
        """That model, with random weights."""
        codec = cls(_config_from(notes))
        codec.training_data = notes["training_data"]
        return codec

    def save(self, path: Path) -> None:
        """In half precision, which halves the file and costs no measurable quality."""
        tensors = {name: weight.detach().half() for name, weight in self.named_parameters()}
        write_tensors(path, tensors, self.notes())

    @classmethod
    def load(cls, path: Path) -> "Codec":
        tensors, notes = read_tensors(path)
        with _as_weights(path):
            codec = cls.from_notes(notes)
            for name, weight in codec.named_parameters():
                weight.data.copy_(tensors[name])
        return codec.eval()


def find_weights(model: str) -> Path:
    """From a weights file, a run's or a bundle's folder, or a shipped model's name."""
    if Path(model).is_file():
        return Path(model)
    return (Path(model) if (Path(model) / WEIGHTS).exists() else find_bundle(model).folder) / WEIGHTS


def read_config(path: Path) -> Config:
    with _as_weights(path):
        return _config_from(read_tensors(path)[1])


@contextmanager
def _as_weights(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, RuntimeError) as error:
        raise CodecError(f"{path} does not hold this codec's weights") from error


def _ends(config: Config) -> tuple[Any, Any]:
    match config:
        case ModelConfig():
            vectors = VectorRefiner(config)
            return Encoder(config, vectors), Decoder(config, vectors)
        case PaperConfig():
            scalars = ScalarRefiner(config)
            return PaperEncoder(config, scalars), PaperDecoder(config, scalars)
        case SacConfig():
            streams = Streams(config)
            if config.waveform:
                return SacEncoder(config, streams), SacDecoder(config, streams)
            return SmallSacEncoder(config, streams), SmallSacDecoder(config, streams)


def _config_from(notes: dict[str, Any]) -> Config:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return FAMILIES[notes.get("family", "default")](**{name: frozen(value) for name, value in notes["config"].items()})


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
