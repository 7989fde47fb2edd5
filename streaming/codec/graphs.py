"""Loads a bundle's graphs into ONNX Runtime, once for each process."""

import functools
from pathlib import Path

import numpy as np
import onnxruntime

from contextcodec.streaming.codec import external_weights
from contextcodec.streaming.codec.bundle import RUN_DECODER, RUN_ENCODER, TENSORS, Bundle


def load_graph(bundle: Bundle, name: str) -> onnxruntime.InferenceSession:
    source = bundle.manifest.borrowed
    return _load(bundle.folder / name, external_weights.verified(**source) if source else None, bundle.checksum)


@functools.lru_cache(maxsize=8)
def _load(path: Path, lender: Path | None, _checksum: str) -> onnxruntime.InferenceSession:
    """The checksum is part of the key, because a folder can be exported to again."""
    options = session_options()
    # A plan of memory pays where shapes never change. A bank would keep one for every batch size.
    options.enable_mem_pattern = path.name in (RUN_ENCODER, RUN_DECODER)
    if lender:
        # The runtime opens no file outside the graph's folder, and takes either all files from memory or none.
        files = [np.memmap(file, mode="r") for file in (path.parent / TENSORS, lender)]
        options.add_external_initializers_from_files_in_memory(
            [TENSORS, external_weights.FILE], files, list(map(len, files))
        )
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A frame is too little work to split: use one process for each core.
    options.log_severity_level = 3
    return options
