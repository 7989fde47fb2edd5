"""Where the engine's time goes, in microseconds a frame, by stage and by kind of operator.

python -m benchmarks.capacity.stages [ROWS]
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.codec.bundle import DECODER, ENCODER, find_bundle
from contextcodec.streaming.codec.engine import BATCH_ROWS, Bank, DecoderBank, EncoderBank
from contextcodec.streaming.codec.framing import Framer
from contextcodec.streaming.codec.graphs import session_options
from contextcodec.streaming.files.audio import load_audio

STEPS = 30
KINDS = {
    "int8 products": "MatMulIntegerToFloat QGemm QLinearConv",
    "float32 products": "MatMul Gemm FusedMatMul FusedGemm",
    "copies": "Concat Split Slice Gather Transpose Reshape Squeeze Unsqueeze",
}
OTHER = "other arithmetic"


def profile(bank: Bank[Any, Any], graph: Path, batches: list[NDArray[Any]], times: Counter[tuple[str, str]]) -> Any:
    """Add each node's median to `times`, and return the bank's outputs."""
    with tempfile.TemporaryDirectory() as folder:
        options = session_options()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        bank._graph = session = onnxruntime.InferenceSession(graph, options)
        rows = [bank.open(1000, first) for first in range(len(batches[0]))]
        outputs = [bank.step(rows, batch) for batch in batches]
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = defaultdict(list)
    for event in events:
        if event["cat"] == "Node":
            nodes[event["name"], event["args"]["op_name"]].append(event["dur"])
    for (name, operator), durations in nodes.items():
        kind = next((kind for kind, operators in KINDS.items() if operator in operators.split()), OTHER)
        times[name.partition("/")[0] if "/" in name else "added by the runtime", kind] += median(durations) / len(rows)
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=BATCH_ROWS)
    rows = parser.parse_args().rows
    bundle, times = find_bundle(), Counter[tuple[str, str]]()
    speech = np.concatenate(list(Framer(bundle.manifest).cut([load_audio(SAMPLE)])))
    audio = [speech[(3 * np.arange(rows) + step) % len(speech)] for step in range(STEPS)]
    frames = profile(EncoderBank(bundle, rows), bundle.folder / ENCODER, audio, times)
    profile(DecoderBank(bundle, rows), bundle.folder / DECODER, frames, times)
    kinds = [*KINDS, OTHER]
    print("| Stage |", " | ".join(kinds), "|")
    for stage in dict.fromkeys(stage for stage, _ in times):
        print(f"| {stage} |", " | ".join(f"{times[stage, kind]:.1f}" for kind in kinds), "|")
    print(f"{sum(times.values()):.0f} microseconds in all, with the profiler's own share")


if __name__ == "__main__":
    main()
