"""bench engine."""

import dataclasses
import json
from typing import Annotated

import typer

from contextcodec.commands.options import Bitrate, Json, Model
from contextcodec.streaming.bundle import DEFAULT_BITRATE, DEFAULT_MODEL

_BUSY_CPU_SHARE = 0.9


def engine(
    bitrate: Bitrate = DEFAULT_BITRATE,
    model: Model = DEFAULT_MODEL,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for.")] = 5,
    as_json: Json = False,
) -> None:
    """Measure real-time streams on one core."""
    from contextcodec.benchmark import measure_engine

    result = measure_engine(model, bitrate, seconds)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    print(f"Model {result.model} at {result.bitrate} bit/s, encoding plus decoding\n")
    print("batch   ms a step   streams a core")
    for batch in result.batches:
        print(f"{batch.streams:5}{batch.step_ms:12.2f}{batch.streams_per_core:17.0f}")
    print(f"\n{result.streams_per_core:.0f} real-time streams on one core")
    print(f"{result.single_stream_ms:.2f} ms a frame for one stream (p99 {result.single_stream_p99_ms:.2f} ms)")
    if result.cpu_share < _BUSY_CPU_SHARE:
        print(f"Other programs were running: this one had only {result.cpu_share:.0%} of a core.")
