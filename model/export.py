"""Write trained weights as a bundle, whose graphs `streaming/bundle.py` specifies."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from onnx import numpy_helper
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.config import (
    BITRATES,
    FRAME,
    LAG,
    LATENT_BITS,
    LATENT_SYMBOLS,
    PHASES,
    PITCH_BITS,
    SAMPLE_RATE,
)
from contextcodec.model.factored import factor_transforms
from contextcodec.model.layers import State
from contextcodec.streaming.bundle import Manifest, model_id, write_bundle

OPSET = 18
TRACED_ROWS = 7  # no other dimension has this size, so none is mistaken for the rows


class Step(nn.Module):
    """One frame for each row, with the model's nested state as one vector."""

    def __init__(self, codec: Codec, initial: State) -> None:
        super().__init__()
        self.codec = codec
        leaves, self.layout = tree_flatten(initial)
        self.shapes = [leaf.shape[1:] for leaf in leaves]
        self.sizes = [shape.numel() for shape in self.shapes]

    def unpack(self, state: Tensor) -> State:
        parts = zip(state.split(self.sizes, 1), self.shapes, strict=True)
        return tree_unflatten([part.reshape(-1, *shape) for part, shape in parts], self.layout)

    def pack(self, state: State) -> Tensor:
        return torch.cat([leaf.reshape(-1, size) for leaf, size in zip(tree_leaves(state), self.sizes, strict=True)], 1)

    def mode(self, phase: Tensor, rate: Tensor) -> Tensor:
        return (rate * PHASES + phase).long()[:, None]


class EncoderStep(Step):
    def forward(self, audio: Tensor, phase: Tensor, rate: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        symbols, after = self.codec.encoder.encode(audio, self.mode(phase, rate), self.unpack(state))
        return symbols.squeeze(1), self.pack(after)


class DecoderStep(Step):
    def forward(
        self, symbols: Tensor, phase: Tensor, rate: Tensor, lost: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        mode = self.mode(phase, rate)
        audio, after = self.codec.decoder.decode(symbols[:, None], mode, lost[:, None], self.unpack(state))
        return audio, self.pack(after)


def export(weights: Path, folder: Path, licence: str) -> Manifest:
    """The bundle also gets the weights themselves, from which training can go on."""
    codec = Codec.load(weights)
    factor_transforms(codec)
    encoder_step = EncoderStep(codec, codec.encoder.initial_state(1))
    decoder_step = DecoderStep(codec, codec.decoder.initial_state(1))
    symbols = torch.zeros(TRACED_ROWS, 1 + LATENT_SYMBOLS, dtype=torch.int32)
    position = {name: torch.zeros(TRACED_ROWS, dtype=torch.int32) for name in ("phase", "rate")}
    lost = torch.zeros(TRACED_ROWS, dtype=torch.bool)
    encoder = _graph(encoder_step, {"audio": torch.zeros(TRACED_ROWS, FRAME), **position}, "symbols")
    decoder = _graph(decoder_step, {"symbols": symbols, **position, "lost": lost}, "audio")
    manifest = Manifest(
        id=model_id(encoder, decoder),
        sample_rate=SAMPLE_RATE,
        frame_samples=FRAME,
        lag_samples=LAG,
        bitrates=list(BITRATES),
        symbol_bits=[
            [[pitch, *latent] for pitch, latent in zip(*rate, strict=True)]
            for rate in zip(PITCH_BITS, LATENT_BITS, strict=True)
        ],
        symbols=1 + LATENT_SYMBOLS,
        encoder_state=sum(encoder_step.sizes),
        decoder_state=sum(decoder_step.sizes),
        parameters=sum(weight.numel() for weight in codec.parameters()),
        licence=licence,
        training_data=codec.training_data,
    )
    write_bundle(folder, manifest, encoder, decoder)
    codec.save(folder / WEIGHTS)
    return manifest


def _graph(step: Step, inputs: dict[str, Tensor], output: str) -> bytes:
    inputs = inputs | {"state": torch.zeros(TRACED_ROWS, sum(step.sizes))}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            step.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[output, "next_state"],
            dynamic_shapes=[{0: "rows"}] * len(inputs),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    _simplify(program.model)
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # The exporter notes its stack traces, which would put this machine's paths into the bundle and its id.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
    _halve_weights(graph)
    serialised: bytes = model.SerializeToString()
    return serialised


def _simplify(model: onnx_ir.Model) -> None:
    """The exporter's own optimiser less its rewrites, which take `x + 1e-9` for `x` and so turn silence into NaN."""
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True, input_size_limit=2**20, output_size_limit=2**20)
    for tidy in (
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateHashedInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
    ):
        tidy(model)


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store in half precision whatever it holds exactly. The runtime widens it once, as it loads the graph."""
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size > 1024 and (values.astype(np.float16) == values).all():
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
