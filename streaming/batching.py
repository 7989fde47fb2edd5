"""Runs many whole signals through the engine together, while each one's code reads as if it ran alone."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from contextcodec.streaming.engine import Bank

JOBS_AT_ONCE = 32


class Work(NamedTuple):
    bank: Bank[Any, Any]
    row: int
    run: NDArray[Any]


Job: TypeAlias = Generator[Work, NDArray[Any], None]
"""Yields a run of frames for the engine, and is sent the result."""


def run_jobs(jobs: Iterable[Job]) -> None:
    """Finish every job, with up to `JOBS_AT_ONCE` sharing each step. Any exception closes those under way."""
    waiting: Iterator[Job] = iter(jobs)
    active: dict[Job, Work] = {}

    def resume(job: Job, result: Any) -> None:
        try:
            active[job] = job.send(result)
        except StopIteration:
            active.pop(job, None)

    try:
        while (started := list(islice(waiting, JOBS_AT_ONCE - len(active)))) or active:
            for job in started:
                resume(job, None)
            for bank in dict.fromkeys(work.bank for work in active.values()):
                batch = {job: work for job, work in active.items() if work.bank is bank}
                results = bank.run([work.row for work in batch.values()], [work.run for work in batch.values()])
                for job, result in zip(batch, results, strict=True):
                    resume(job, result)
    finally:
        for job in active:
            job.close()
