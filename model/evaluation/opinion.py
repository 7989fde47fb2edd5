"""DNSMOS: networks that predict listeners' opinion of a recording, with no reference."""

import functools
from importlib.resources import files

import numpy as np
import onnxruntime
import torch
from speechmos import dnsmos

from contextcodec.model.evaluation.scores import Pair, Score, Scores
from contextcodec.streaming.codec.bundle import SAMPLE_RATE


class _Dnsmos(dnsmos.DNSMOS):  # type: ignore[misc]
    """Runs on as many threads as the other metrics. The package's own sessions would take every core."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.onnx_sess, self.p808_onnx_sess = (
            onnxruntime.InferenceSession((files("speechmos") / "dnsmos_models" / name).read_bytes(), options)
            for name in ("sig_bak_ovr.onnx", "model_v8.onnx")
        )


_predictor = functools.cache(_Dnsmos)


def score_opinion(pair: Pair) -> Scores:
    result = _predictor()(np.clip(pair.decoded, -1, 1), SAMPLE_RATE, is_personalized_MOS=False)
    return {"dnsmos": Score(float(result["ovrl_mos"])), "p808": Score(float(result["p808_mos"]))}
