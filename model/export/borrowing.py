"""Keeps another model's weights out of a bundle: a graph refers to their place in that model's own file."""

import json
from pathlib import Path

import onnx
import onnx_ir

from contextcodec.streaming.codec.external_weights import FILE


def set_aside(graph: onnx_ir.Graph) -> None:
    """Make them inputs for now, or the optimiser would fold them into constants of the graph's own."""
    for name in [name for name in graph.initializers if "/" in name]:  # as `Borrowed` names its tensors
        value = graph.initializers.pop(name)
        value.const_value = None
        graph.inputs.append(value)


def refer(graph: onnx.GraphProto, weights: Path) -> None:
    """Turn those inputs into constants whose bytes lie in `weights`, a safetensors file."""
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        first = file.tell()
    for value in [value for value in graph.input if "/" in value.name]:
        entry = header[value.name.rpartition(".")[2].replace("/", ".")]
        start, end = entry["data_offsets"]
        tensor = graph.initializer.add(name=value.name, data_type=onnx.TensorProto.FLOAT, dims=entry["shape"])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, place in {"location": FILE, "offset": first + start, "length": end - start}.items():
            tensor.external_data.add(key=key, value=str(place))
        graph.input.remove(value)
