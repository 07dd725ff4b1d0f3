"""Plays a simulation's chunks here, on the other cores or on a cluster. A result does not depend on where."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self, TypedDict

import cloudpickle
import loky
import numpy as np
from threadpoolctl import threadpool_limits

from bayesband.cluster import Client, Cluster
from bayesband.errors import check_count
from bayesband.progress import progress_bar
from bayesband.randomness import RandomSeed, seed_sequence
from bayesband.simulation.checkpoint import Checkpoint
from bayesband.simulation.chunks import Chunk
from bayesband.storage.settings import plain_seed

_WORTH_WORKERS = 5.0
"""Seconds of work below which starting more processes would not pay."""


class Options(TypedDict, total=False):
    """How a simulation is run, as for `simulate`."""

    random_seed: RandomSeed
    cores: int | None
    client: Client
    checkpoint: str | os.PathLike[str] | None
    progressbar: bool


@dataclass(frozen=True)
class Running:
    seed: np.random.SeedSequence
    cores: int | None = None
    client: Client = None
    checkpoint: str | os.PathLike[str] | None = None
    progressbar: bool = True

    @classmethod
    def read(cls, random_seed: RandomSeed = None, **options: Any) -> Self:
        running = cls(seed_sequence(random_seed), **options)
        if running.cores is not None:
            check_count("cores", running.cores, most=10**4)
        if running.cores is not None and running.client is not None:
            raise ValueError("A client's cluster has its own cores. Leave cores= out.")
        if running.checkpoint is not None and random_seed is None:
            raise ValueError("A checkpoint needs a random_seed (--seed), or the next run would be another study.")
        return running


@dataclass(frozen=True, eq=False)
class Contender:
    """`play` takes a chunk and returns plain data. `settings` are all that this depends on, but for the seed."""

    play: Callable[[Chunk], Any]
    chunks: Sequence[Chunk]
    settings: Any

    @cached_property
    def packed(self) -> bytes:
        return cloudpickle.dumps(self.play)


class _Job(NamedTuple):
    contender: Contender
    number: int

    @property
    def chunk(self) -> Chunk:
        return self.contender.chunks[self.number]


class Workers(ExitStack):
    """While open, it shows progress through `runs` runs."""

    def __init__(self, running: Running, runs: int) -> None:
        super().__init__()
        self._running, self._runs = running, runs

    def __enter__(self) -> Self:
        self.enter_context(_one_thread())
        self._bar = self.enter_context(progress_bar(self._running.progressbar, "Simulating", self._runs))
        return self

    def run(self, contenders: Sequence[Contender], estimate: Callable[[], float] | None = None) -> list[list[Any]]:
        """Each one's results by chunk.

        `estimate` gives the seconds that all would take. Helpers start if that, or the first chunks, show the need.
        """
        folder, seed, results = self._running.checkpoint, plain_seed(self._running.seed), dict[_Job, Any]()
        checkpoints = {} if folder is None else {c: Checkpoint(folder, [c.settings, seed]) for c in contenders}
        # A user's own functions are not among the settings, so one saved chunk is played again as a check.
        saved = {c: found for c, checkpoint in checkpoints.items() if (found := checkpoint.load(len(c.chunks)))}
        for (contender, number), result in self._play([_Job(c, min(found)) for c, found in saved.items()], None):
            if checkpoints[contender].confirm(saved[contender][number], result):
                results |= {_Job(contender, i): found for i, found in saved[contender].items()}
        self._bar.update(sum(job.chunk.runs for job in results))

        jobs = [[_Job(contender, i) for i in range(len(contender.chunks))] for contender in contenders]
        for job, result in self._play([job for own in jobs for job in own if job not in results], estimate):
            results[job] = result
            if checkpoints:
                checkpoints[job.contender].save(job.number, result)
            self._bar.update(job.chunk.runs)
        return [[results[job] for job in own] for own in jobs]

    def _play(self, jobs: list[_Job], estimate: Callable[[], float] | None) -> Iterator[tuple[_Job, Any]]:
        cores, client = self._running.cores, self._running.client
        if client is not None:
            yield from _on_cluster(client, jobs)
            return
        count, earlier = cores or loky.cpu_count(), 0.0
        is_worth_it = min(count, len(jobs)) > 1 and bool(cores or (estimate and estimate() > _WORTH_WORKERS))
        for done, job in enumerate(jobs):
            if is_worth_it:
                yield from _with_helpers(min(count, len(jobs) - done) - 1, jobs[done:])
                return
            start = time.perf_counter()
            yield job, job.contender.play(job.chunk)
            # One slow job may only have been compiling.
            seconds, left = time.perf_counter() - start, len(jobs) - done - 1
            is_worth_it, earlier = min(count, left) > 1 and min(seconds, earlier) * left > _WORTH_WORKERS, seconds


def _with_helpers(count: int, jobs: list[_Job]) -> Iterator[tuple[_Job, Any]]:
    """This process plays too, from the start. Each helper has jobs in reserve, but no more than its share of them."""
    helpers, waiting, away = loky.get_reusable_executor(count, timeout=300), deque(jobs), dict[Future, _Job]()
    try:
        while waiting or away:
            while len(away) < count * min(3, len(waiting) - 1):
                job = waiting.popleft()
                away[helpers.submit(_play_packed, job.contender.packed, job.chunk)] = job
            if waiting:
                job = waiting.popleft()
                yield job, job.contender.play(job.chunk)
            for future in wait(away, 0 if waiting else None, FIRST_COMPLETED).done:
                yield away.pop(future), future.result()
    except BaseException:
        helpers.shutdown(kill_workers=True)
        raise


def _on_cluster(client: Client, jobs: list[_Job]) -> Iterator[tuple[_Job, Any]]:
    with Cluster(client) as cluster:
        shared = {contender: cluster.share(contender.packed) for contender in {job.contender for job in jobs}}
        for job in jobs:
            cluster.start(job, _play_packed, shared[job.contender], job.chunk)
        while len(cluster):
            job, result = cluster.next()
            yield job, result()


def _play_packed(packed: bytes, chunk: Chunk) -> Any:
    with _one_thread():
        return _unpacked(packed, threading.get_ident())(chunk)


@lru_cache(16)
def _unpacked(packed: bytes, thread: int) -> Callable[[Chunk], Any]:
    """Each thread of a worker builds a model's functions once."""
    return cloudpickle.loads(packed)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Linear algebra rounds differently on several threads. The process's last thread to leave lifts the limit."""
    with _LIMITS_LOCK:
        _LIMITS.append(_LIMITS[0] if _LIMITS else threadpool_limits(1))
    try:
        yield
    finally:
        with _LIMITS_LOCK:
            limit = _LIMITS.pop()
            if not _LIMITS:
                limit.restore_original_limits()


_LIMITS: list[threadpool_limits] = []
_LIMITS_LOCK = threading.Lock()
