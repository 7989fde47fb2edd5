"""Loads a bundle's graphs into ONNX Runtime, once for each process."""

import functools
from pathlib import Path

import onnxruntime

from contextcodec.streaming.bundle import Bundle


def load_graph(bundle: Bundle, name: str) -> onnxruntime.InferenceSession:
    return _load(bundle.folder / name, bundle.manifest.id)


@functools.lru_cache(maxsize=8)
def _load(path: Path, _model_id: str) -> onnxruntime.InferenceSession:
    """The id is part of the key, because a folder can be exported to again."""
    return onnxruntime.InferenceSession(path, session_options(), providers=["CPUExecutionProvider"])


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A frame is too little work to split: use one process for each core.
    options.enable_mem_pattern = False  # It would keep a plan for every batch size, and ours changes at each step.
    options.log_severity_level = 3
    return options
