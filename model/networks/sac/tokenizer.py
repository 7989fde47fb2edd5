"""The frozen semantic tokenizer: Mimi's encoder and first codebook (Défossez et al., 2024), with explicit state.

Mimi gives a token for every second frame. This gives one for every frame, and those of odd frames are Mimi's.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor

from contextcodec.model.networks.attention import Cache, Window
from contextcodec.model.networks.convolutions import convolve
from contextcodec.model.networks.layers import Module, unstack
from contextcodec.streaming.codec.external_weights import locate
from contextcodec.streaming.errors import CodecError

_QUANTISER = "quantizer.semantic_residual_vector_quantizer."
_CODEBOOK = _QUANTISER + "layers.0.codebook."
STAGES, HEAD_WIDTH = 4, 64
RESAMPLER_LAG = 24  # samples at 16 kHz


class Borrowed(Module):
    """Another model's tensors, under their own names. They are never saved, and a bundle only refers to them."""

    def __init__(self, source: str, prefixes: list[str]) -> None:
        super().__init__()
        try:
            with safe_open(locate(source), "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys() if name.startswith(tuple(prefixes))}  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise CodecError(f"cannot read the weights of {source}: {error}") from error
        found = all(any(name.startswith(prefix) for name in tensors) for prefix in prefixes)
        if not found or any(weight.dtype != torch.float32 for weight in tensors.values()):
            raise CodecError(f"{source} is not a Mimi model in float32")
        for name, weight in tensors.items():
            self.register_buffer(name.replace(".", "/"), weight, persistent=False)

    def get(self, name: str) -> Tensor:
        weight: Tensor = getattr(self, name.replace(".", "/"))
        return weight

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get(f"{name}.weight"), self.get(f"{name}.bias")


class Embeddings(Borrowed):
    def __init__(self, source: str) -> None:
        super().__init__(source, [_CODEBOOK + "embed_sum", _CODEBOOK + "cluster_usage"])

    def forward(self) -> Tensor:
        """[entries, dimensions]"""
        return self.get(_CODEBOOK + "embed_sum") / self.get(_CODEBOOK + "cluster_usage").clamp(min=1e-5)[:, None]

    def tokens(self, features: Tensor) -> Tensor:
        return nearest(features, self())


class TokenizerState(NamedTuple):
    resampler: Tensor
    histories: dict[str, Tensor]
    caches: list[Cache]


class Tokenizer(Borrowed):
    """`window` is the frames that attention reaches over. Mimi's own is 250."""

    def __init__(self, source: str, window: int) -> None:
        super().__init__(source, ["encoder.", "encoder_transformer.", "downsample.", _QUANTISER + "input_proj."])
        self.depth = sum(name.endswith("fc1/weight") for name, _ in self.named_buffers())
        width = len(self.get("downsample.conv.weight"))
        self.window = Window(width, width // HEAD_WIDTH, window)
        # A windowed sinc, which makes three samples at 24 kHz from every two at 16 kHz.
        distance = torch.arange(2 * RESAMPLER_LAG + 2) - RESAMPLER_LAG - torch.arange(3)[:, None] * (2 / 3)
        taper = (distance / RESAMPLER_LAG).clamp(-1, 1).mul(torch.pi / 2).cos().square()
        self.resampler = self.constant((0.95 * (0.95 * distance).sinc() * taper)[:, None])
        # The convolutions that need a history, in order, with their strides.
        self.strides = {"encoder.layers.0": 1}
        for stage in range(STAGES):
            down = f"encoder.layers.{3 * stage + 3}"
            self.strides[f"encoder.layers.{3 * stage + 1}.block.1"] = 1
            self.strides[down] = self.get(f"{down}.conv.weight").shape[2] // 2
        self.strides |= {f"encoder.layers.{3 * STAGES + 2}": 1, "downsample": 1}

    def initial_state(self, rows: int) -> TokenizerState:
        shapes = {name: self.get(f"{name}.conv.weight").shape for name in self.strides}
        histories = {name: self.zeros(rows, shapes[name][2] - self.strides[name], shapes[name][1]) for name in shapes}
        caches = [self.window.initial_state(rows) for _ in range(self.depth)]
        return TokenizerState(self.zeros(rows, 2 * RESAMPLER_LAG, 1), histories, caches)

    def forward(self, audio: Tensor, state: TokenizerState) -> tuple[Tensor, TokenizerState]:
        """The continuous features that the codebook quantises, [rows, frames, dimensions]."""
        histories, caches = dict(state.histories), []

        def conv(x: Tensor, name: str) -> Tensor:
            weight, bias = (
                (self.get("downsample.conv.weight"), None) if name == "downsample" else self.layer(f"{name}.conv")
            )
            x, histories[name] = convolve(x, histories[name], weight, bias, self.strides[name])
            return x

        x, earlier = convolve(audio[..., None], state.resampler, self.resampler, None, stride=2)
        x = conv(unstack(x, 3), "encoder.layers.0")
        for stage in range(STAGES):
            block = f"encoder.layers.{3 * stage + 1}.block"
            weight, bias = self.layer(f"{block}.3.conv")
            x = x + F.linear(F.elu(conv(F.elu(x), f"{block}.1")), weight.squeeze(2), bias)
            x = conv(F.elu(x), f"encoder.layers.{3 * stage + 3}")
        x = conv(F.elu(x), f"encoder.layers.{3 * STAGES + 2}").float()
        for number, cache in enumerate(state.caches):
            x, newer = self._transform(x, f"encoder_transformer.layers.{number}.", cache)
            caches.append(newer)
        features = F.linear(conv(x, "downsample"), self.get(_QUANTISER + "input_proj.weight").squeeze(2))
        return features.float(), TokenizerState(earlier, histories, caches)

    def _transform(self, x: Tensor, layer: str, cache: Cache) -> tuple[Tensor, Cache]:
        def linear(x: Tensor, name: str) -> Tensor:
            return F.linear(x, self.get(f"{layer}{name}.weight"))

        y = F.layer_norm(x, x.shape[-1:], *self.layer(layer + "input_layernorm"))
        query, key, value = (linear(y, f"self_attn.{part}_proj") for part in "qkv")
        y, cache = self.window(query, key, value, cache)
        x = x + linear(y, "self_attn.o_proj") * self.get(layer + "self_attn_layer_scale.scale")
        y = F.layer_norm(x, x.shape[-1:], *self.layer(layer + "post_attention_layernorm"))
        return x + linear(F.gelu(linear(y, "mlp.fc1")), "mlp.fc2") * self.get(layer + "mlp_layer_scale.scale"), cache


def nearest(vectors: Tensor, codebook: Tensor) -> Tensor:
    """The index of the entry at the least L2 distance from each vector."""
    return (vectors @ codebook.T - 0.5 * (codebook * codebook).sum(-1)).argmax(-1)
