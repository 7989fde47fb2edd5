"""bench engine and bench server."""

import dataclasses
import json
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from contextcodec.commands.options import Bitrate, Json, Model
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, SAMPLE_RATE
from contextcodec.streaming.limits import SEATS

if TYPE_CHECKING:
    from contextcodec.bench.search import ServerTrial

_BUSY_CPU_SHARE = 0.9
_LIMITS = {
    "delay": "With more, the server answered too late.",
    "admission": "The server refused any more.",
    "generator": "The load generator was the limit, so the server may carry more. Give them a free core each.",
    "request": "No more were offered.",
}


class Carrier(StrEnum):
    WEBSOCKET = "websocket"
    SRTP = "udp"
    WEBTRANSPORT = "webtransport"


def engine(
    bitrate: Bitrate = None,
    model: Model = DEFAULT_MODEL,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for.")] = 5,
    as_json: Json = False,
) -> None:
    """Measure real-time streams on one core."""
    from contextcodec.bench.engine import measure_engine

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


def server(
    bitrate: Bitrate = None,
    model: Model = DEFAULT_MODEL,
    seconds: Annotated[float, typer.Option(min=0.5, max=3600, help="The length of a trial.")] = 10,
    most: Annotated[int, typer.Option(min=1, max=10_000, help="Offer no more clients than this.")] = 10_000,
    sample_rate: Annotated[int, typer.Option(min=8000, max=96000, help="Of the loopback sessions.")] = SAMPLE_RATE,
    rooms: Annotated[
        int | None, typer.Option(min=2, max=SEATS, metavar="SIZE", help="Fill rooms of this size with talkers instead.")
    ] = None,
    carrier: Annotated[Carrier, typer.Option(help="Of the speech in those rooms.")] = Carrier.WEBSOCKET,
    as_json: Json = False,
) -> None:
    """Find the most loopback sessions that a server on one core answers within 40 ms."""
    from contextcodec.bench.clients import Loopback, Rooms
    from contextcodec.bench.crowd import DEADLINE_MS
    from contextcodec.bench.process import server_process
    from contextcodec.bench.search import find_capacity, run
    from contextcodec.streaming.protocol import Via

    if rooms and most < rooms:
        raise typer.BadParameter("it must fill at least one room", param_hint="--most")
    if not rooms and carrier is not Carrier.WEBSOCKET:
        raise typer.BadParameter("only rooms use datagrams: add --rooms", param_hint="--carrier")
    table = sys.stderr if as_json else sys.stdout

    def show(trial: "ServerTrial") -> None:
        delays = f"{trial.p50_ms:9.1f}{trial.p99_ms:9.1f}{trial.missing:9}"
        shares = f"{trial.server_cpu_share:12.0%}{trial.generator_cpu_share:15.0%}"
        print(f"{trial.clients:7}{trial.seconds:9.1f}{delays}{shares}", file=table, flush=True)

    with server_process(model) as process:
        workload = (
            Rooms(process.url, rooms, model=model, bitrate=bitrate, carrier=Via[carrier.name])
            if rooms
            else Loopback(process.url, model=model, bitrate=bitrate, sample_rate=sample_rate)
        )
        print("clients  seconds   p50 ms   p99 ms  missing  server CPU  generator CPU", file=table, flush=True)
        result = run(find_capacity(process, workload, seconds, most, show))
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    clients = f"callers, all talking in rooms of {rooms}," if rooms else "loopback sessions"
    print(f"\n{result.streams_per_core} {clients} on one core, with p99 under {DEADLINE_MS} ms")
    print(_LIMITS[result.limit])
    memory = f"{result.idle_memory_mb:.0f} MB idle, and {result.client_memory_kb:.0f} kB more a client"
    print(f"Ready in {result.ready_s:.2f} s; {memory}")
