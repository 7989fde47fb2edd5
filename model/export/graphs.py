"""Traces a step as an ONNX graph, and moves the tensors of several graphs into one file."""

import logging
import re
import warnings
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from onnx import numpy_helper
from onnx.external_data_helper import set_external_data
from onnx_ir.passes import common as passes
from onnxscript import opset23 as op
from onnxscript import optimizer

from contextcodec.model.export.borrowing import set_aside
from contextcodec.model.export.steps import KINDS, DecoderStep, EncoderStep

OPSET = 23
TRACED_ROWS = 7  # no other dimension has this size, so none is mistaken for the rows
LARGE = 1024  # values in a tensor
ALIGNMENT = 64
_STAGE = re.compile(r'(analysis|pitch_coder|encoder|decoder|synthesiser)\.py"')


def trace(step: EncoderStep | DecoderStep) -> onnx.ModelProto:
    """A step of one frame takes any number of rows, and a step of many takes one."""
    batched = step.frames == 1
    inputs = step.example(TRACED_ROWS if batched else 1)
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            step.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[step.output, *(f"next_{name}" for name in KINDS)],
            dynamic_shapes=[{0: "rows"}] * len(inputs) if batched else None,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    set_aside(program.model.graph)
    _simplify(program.model)
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    _name_by_stage(graph)
    # The exporter notes its stack traces, which would put this machine's paths into the bundle.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
    return model


def share_tensors(models: list[onnx.ModelProto], location: str) -> bytes:
    """Take the large tensors out of the graphs. Returns the file, to be named `location`, which holds each once."""
    file, offsets = bytearray(), dict[bytes, int]()
    for graph in (model.graph for model in models):
        for tensor in graph.initializer:
            values = numpy_helper.to_array(tensor)
            if values.size <= LARGE or values.dtype == np.int64:
                continue
            if values.dtype == np.float32 and (values.astype(np.float16) == values).all():
                # The runtime widens it once, as it loads the graph.
                name = tensor.name
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
                graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
            data = tensor.raw_data
            if data not in offsets:
                offsets[data] = len(file)
                file += data + bytes(-len(data) % ALIGNMENT)
            set_external_data(tensor, location, offsets[data], len(data))
            tensor.ClearField("raw_data")
    return bytes(file)


def _name_by_stage(graph: onnx.GraphProto) -> None:
    """A node's name starts with the source file that made it, so that a profile can be summed by stage."""
    for number, node in enumerate(graph.node):
        stack = "".join(note.value for note in node.metadata_props if note.key == "pkg.torch.onnx.stack_trace")
        node.name = f"{['state', *_STAGE.findall(stack)][-1]}/{number}"


def _index(tensor: Any, indices: list[Any]) -> Any:
    """The model indexes along one axis at a time. The exporter's own translation is a much slower GatherND."""
    *whole, index = indices
    assert all(axis is None for axis in whole)
    return op.Gather(tensor, index, axis=len(whole))


def _norm(x: Any, shape: list[int], weight: None = None, eps: float = 0) -> Any:
    """The exporter's own translation builds a weight for every row at every step, and takes five times as long."""
    ones: Any = op.Constant(value_floats=[1.0] * shape[0])
    return op.RMSNormalization(x, ones, epsilon=eps)


TRANSLATIONS: dict[Any, Any] = {torch.ops.aten.index.Tensor: _index, torch.ops.aten.rms_norm.default: _norm}


def _simplify(model: onnx_ir.Model) -> None:
    """The exporter's own optimiser less its rewrites, which take `x + 1e-9` for `x` and so turn silence into NaN."""
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True, input_size_limit=2**20, output_size_limit=2**20)
    _fix_shapes(model.graph)
    for tidy in (
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateHashedInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
    ):
        tidy(model)


def _fix_shapes(graph: onnx_ir.Graph) -> None:
    """Give each reshape a constant shape, with -1 for the rows, in place of the nodes that would compute it."""
    for node in graph:
        if node.op_type == "Reshape" and (shape := node.outputs[0].shape) is not None:
            sizes = [size if isinstance(size, int) else -1 for size in shape]
            if sizes.count(-1) <= 1:
                constant = onnx_ir.node("Constant", [], {"value": onnx_ir.tensor(np.array(sizes, np.int64))})
                graph.insert_before(node, constant)
                node.replace_input_with(1, constant.outputs[0])
