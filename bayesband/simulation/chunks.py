"""Splits a simulation's runs into chunks."""

from dataclasses import dataclass

import numpy as np

from bayesband.arrays import Parameters
from bayesband.inference import draw_parameters
from bayesband.model import BanditModel
from bayesband.randomness import branch

_MOST_NUMBERS = 10**9


@dataclass(frozen=True)
class Chunk:
    """Runs that are played together. Their luck depends on `seed` alone, not on the contender or the process."""

    runs: int
    truths: Parameters
    seed: np.random.SeedSequence
    is_first: bool


def check_size(runs: int, contenders: int, numbers: int) -> None:
    """Each run of each contender keeps about so many numbers."""
    if (total := runs * contenders * numbers) > _MOST_NUMBERS:
        most = _MOST_NUMBERS // (contenders * numbers)
        raise ValueError(f"The results would take {total * 8e-9:,.0f} GB. The limit of 8 GB allows {most:,} runs.")


def split_runs(truth: BanditModel | None, runs: int, most: int, seed: np.random.SeedSequence) -> list[Chunk]:
    truths = {} if truth is None else draw_parameters(truth, runs, branch(seed, 0))
    return [
        Chunk(len(some), {name: values[some] for name, values in truths.items()}, branch(seed, 1, i), i == 0)
        for i, some in enumerate(np.array_split(np.arange(runs), -(-runs // most)))
    ]
