"""A feature loss through the frozen encoder of a small speech recogniser, which spends bits on the words.

The encoder is Whisper's, run here directly because `transformers` pads every clip to 30 s. It must never be
one of the recognisers that score the codec.
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor

from contextcodec.model.config import HOP
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.spectra import Transform
from contextcodec.streaming.errors import CodecError

HEAD_WIDTH = 64
PREFIX = "model.encoder."
FILES = ["model.safetensors", "preprocessor_config.json"]


class Recogniser(Module):
    def __init__(self, name: str) -> None:
        """`name` is a Whisper model on the Hugging Face hub, or a folder that holds one."""
        super().__init__()
        try:
            folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))
            weights, filters = load_file(folder / FILES[0]), json.loads((folder / FILES[1]).read_bytes())["mel_filters"]
        except (OSError, KeyError, ValueError) as error:
            raise CodecError(f"cannot load the recogniser {name}: {str(error).splitlines()[0]}") from error
        for key, weight in weights.items():
            if key.startswith(PREFIX):
                self.register_buffer(key.removeprefix(PREFIX).replace(".", "_"), weight.float(), persistent=False)
        self.depth = sum(key.startswith(PREFIX) and key.endswith("fc1.weight") for key in weights)
        self.transform, self.filters = Transform(torch.hann_window(400), 400), self.constant(torch.tensor(filters).T)

    def forward(self, made: Tensor, true: Tensor, bf16: bool) -> Tensor:
        made, true = (
            (self.transform.power(F.pad(x, (200, 199)).unfold(-1, 400, HOP)) @ self.filters + 1e-10).log10()
            for x in (made, true)
        )
        floor = true.amax((1, 2), keepdim=True) - 8
        with torch.autocast(made.device.type, torch.bfloat16, enabled=bf16):
            features, wanted = (self._features((torch.maximum(x, floor) + 4) / 4) for x in (made, true))
        # A few of Whisper's channels are huge, so each is measured against its own spread.
        errors = [((x - y).abs() / (y.std((0, 1)) + 1e-3)).mean() for x, y in zip(features, wanted, strict=True)]
        return torch.stack(errors).mean()

    def _features(self, mel: Tensor) -> list[Tensor]:
        """The output of every layer but the first, which is more sound than speech."""
        x = F.gelu(F.conv1d(mel.transpose(1, 2), *self._layer("conv1"), padding=1))
        x = F.gelu(F.conv1d(x, *self._layer("conv2"), stride=2, padding=1)).transpose(1, 2)
        x, outputs = x + self._layer("embed_positions")[0][: x.shape[1]], []
        for layer in (f"layers_{i}_" for i in range(self.depth)):
            y = F.layer_norm(x, x.shape[-1:], *self._layer(layer + "self_attn_layer_norm"))
            query, key, value = (
                F.linear(y, *self._layer(f"{layer}self_attn_{part}_proj"))
                .unflatten(-1, (-1, HEAD_WIDTH))
                .transpose(1, 2)
                for part in "qkv"
            )
            # On clips this short, torch's fused attention takes a CPU three times as long.
            y = ((query * HEAD_WIDTH**-0.5 @ key.mT).softmax(-1) @ value).transpose(1, 2).flatten(2)
            x = x + F.linear(y, *self._layer(layer + "self_attn_out_proj"))
            y = F.layer_norm(x, x.shape[-1:], *self._layer(layer + "final_layer_norm"))
            x = x + F.linear(F.gelu(F.linear(y, *self._layer(layer + "fc1"))), *self._layer(layer + "fc2"))
            outputs.append(x)
        return outputs[1:]

    def _layer(self, name: str) -> tuple[Tensor, Tensor | None]:
        return getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias", None)
