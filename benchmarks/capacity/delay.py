"""Plots delay against the number of loopback sessions, on past the point where the server would refuse them.

python -m benchmarks.capacity.delay docs/delay.png
"""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

from contextcodec.bench.clients import Loopback
from contextcodec.bench.crowd import DEADLINE_MS, Crowd
from contextcodec.bench.process import ServerProcess, server_process
from contextcodec.bench.search import ServerTrial, run, try_load
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL

ADMIT_ALL = (
    "from contextcodec.server.admission import load; load.LIMIT = 1000\n"
    "from contextcodec.commands.main import main; main()"
)
SHARES = (0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1, 1.1, 1.2, 1.3, 1.5)
TOP_MS = 2 * DEADLINE_MS


async def admitted(server: ServerProcess) -> int:
    async with Crowd(Loopback(server.url)) as crowd:
        await try_load(server, crowd, 10_000, 0.5)
        return len(crowd)


async def sweep(server: ServerProcess, counts: list[int], seconds: float) -> list[ServerTrial]:
    trials = []
    async with Crowd(Loopback(server.url)) as crowd:
        for count in counts:
            if not (trial := await try_load(server, crowd, count, seconds)):
                raise SystemExit("the server admitted no session")
            trials.append(trial)
            print(trials[-1], flush=True)
            if trials[-1].p50_ms > TOP_MS:
                break
    return trials


def plot(trials: list[ServerTrial], capacity: int, path: Path) -> None:
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    delay, processor = figure.subplots(2, sharex=True, height_ratios=(5, 2))
    counts = [trial.clients for trial in trials]
    delay.plot(counts, [trial.p99_ms for trial in trials], "o-", label="99th percentile")
    delay.plot(counts, [trial.p50_ms for trial in trials], "s-", label="median")
    delay.axhline(DEADLINE_MS, color="firebrick", linestyle="--", linewidth=1, label="deadline")
    delay.set(ylim=(0, TOP_MS), ylabel="Frame due to answer, ms")
    processor.plot(counts, [100 * trial.server_cpu_share for trial in trials], "o-", color="dimgrey")
    processor.set(xlim=(0, None), ylim=(0, 105), xlabel="Loopback sessions on one core", ylabel="Server CPU, %")
    for axes in (delay, processor):
        axes.axvspan(capacity, axes.get_xlim()[1], color="0.92", zorder=0, label="normally refused")
        axes.grid(alpha=0.3)
    delay.legend(loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plot", type=Path)
    parser.add_argument("--seconds", type=float, default=6, help="for each point")
    options = parser.parse_args()
    with server_process(DEFAULT_MODEL) as server:
        capacity = run(admitted(server))
    with server_process(DEFAULT_MODEL, (sys.executable, "-c", ADMIT_ALL)) as server:
        counts = [1, *(max(round(share * capacity), 1) for share in SHARES)]
        trials = run(sweep(server, counts, options.seconds))
    plot(trials, capacity, options.plot)


if __name__ == "__main__":
    main()
