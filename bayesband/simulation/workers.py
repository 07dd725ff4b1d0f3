"""Splits a simulation's runs into chunks, and shares them among the cores."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bayesband.arrays import Parameters
from bayesband.errors import check_count
from bayesband.inference import draw_parameters
from bayesband.model import BanditModel
from bayesband.progress import progress_bar
from bayesband.randomness import branch

_MOST_NUMBERS = 10**9
_WORTH_WORKERS = 6.0
"""Seconds of work below which starting more processes would not pay."""


@dataclass(frozen=True)
class Chunk:
    """Runs that are played together. Their luck depends on `seed` alone, not on the contender or the process."""

    runs: int
    truths: Parameters
    seed: np.random.SeedSequence


def check_size(runs: int, contenders: int, numbers: int) -> None:
    """Each run of each contender keeps about so many numbers."""
    if (total := runs * contenders * numbers) > _MOST_NUMBERS:
        most = _MOST_NUMBERS // (contenders * numbers)
        raise ValueError(f"The results would take {total * 8e-9:,.0f} GB. The limit of 8 GB allows {most:,} runs.")


def split_runs(truth: BanditModel | None, runs: int, most: int, seed: np.random.SeedSequence) -> list[Chunk]:
    truths = {} if truth is None else draw_parameters(truth, runs, branch(seed, 0))
    return [
        Chunk(len(some), {name: values[some] for name, values in truths.items()}, branch(seed, 1, i))
        for i, some in enumerate(np.array_split(np.arange(runs), -(-runs // most)))
    ]


@dataclass(frozen=True)
class Job[Result]:
    work: Callable[[], Result]
    runs: int


class Workers(ExitStack):
    """While open, it shows progress through `runs` runs. A job's result does not depend on where it is run."""

    def __init__(self, cores: int | None, runs: int, progressbar: bool) -> None:
        super().__init__()
        if cores is not None:
            check_count("cores", cores, most=10**4)
        self._cores = cores
        self._bar = progress_bar(progressbar)
        self._task = self._bar.add_task("Simulating", total=runs)

    def __enter__(self) -> Self:
        # Linear algebra rounds differently on several threads, which would make results depend on the machine.
        self.enter_context(threadpool_limits(1))
        self.enter_context(self._bar)
        return self

    def run[Result](self, jobs: Sequence[Job[Result]], estimate: Callable[[], float] | None = None) -> list[Result]:
        """`estimate` gives the seconds that all would take. Without it, jobs run here until they show the same."""
        count, results = min(self._cores or joblib.cpu_count(), len(jobs)), []
        if self._cores is None and count > 1:
            if estimate is None:
                results = self._run_while_quick(jobs)
            elif estimate() < _WORTH_WORKERS:
                count = 1
        rest = jobs[len(results) :]
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(min(count, len(rest)) or 1, return_as="generator", max_nbytes=None)
            for result, job in zip(parallel(joblib.delayed(job.work)() for job in rest), rest, strict=True):
                results.append(result)
                self._bar.advance(self._task, job.runs)
        return results

    def _run_while_quick[Result](self, jobs: Sequence[Job[Result]]) -> list[Result]:
        results, earlier = [], 0.0
        for done, job in enumerate(jobs, 1):
            start = time.perf_counter()
            results.append(job.work())
            self._bar.advance(self._task, job.runs)
            # One slow job may only have been compiling.
            seconds = time.perf_counter() - start
            if min(seconds, earlier) * (len(jobs) - done) > _WORTH_WORKERS:
                break
            earlier = seconds
        return results
