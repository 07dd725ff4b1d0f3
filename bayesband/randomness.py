"""Seeds, and random streams that both NumPy and Numba kernels can draw from."""

from typing import Any

import numpy as np
from numba import njit
from numba.typed import List

from bayesband.arrays import Array
from bayesband.kernels import lean

type RandomSeed = int | np.random.SeedSequence | np.random.Generator | None


def seed_sequence(random_seed: RandomSeed) -> np.random.SeedSequence:
    """The root of all of an object's randomness."""
    if isinstance(random_seed, np.random.SeedSequence):
        return random_seed
    if isinstance(random_seed, np.random.Generator):
        return np.random.SeedSequence(random_seed.integers(2**63, size=2).tolist())
    if random_seed is None or (isinstance(random_seed, int | np.integer) and random_seed >= 0):
        return np.random.SeedSequence(random_seed)
    raise ValueError(f"random_seed must be a non-negative integer or a Generator, not {random_seed!r}.")


def branch(seed: np.random.SeedSequence, *key: int) -> np.random.SeedSequence:
    """An independent seed that depends only on `key`, unlike `spawn`, which counts its calls."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def generator(seed: np.random.SeedSequence) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


class Stream:
    """One generator: `rng` for NumPy, and `boxed[0]` inside a Numba kernel.

    Passing a Generator to a kernel costs several microseconds a call; passing it in a typed list costs one.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.boxed = _box(rng)

    def jump(self, words: Array, count: int) -> None:
        """To a place that depends only on three words and a count. A new stream would take fifty times as long."""
        bits = self.rng.bit_generator
        state = {"state": np.append(words, np.uint64(count << 20))}
        bits.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}
        bits.random_raw(16)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.rng,)


def new_dice(seed: np.random.SeedSequence) -> Array:
    """The state for `roll`. Unlike a Generator, it costs nothing to pass to a kernel."""
    return seed.generate_state(1, np.uint64)


@lean
def roll(dice: Array) -> float:
    """A uniform number in [0, 1), by SplitMix64."""
    dice[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = dice[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@njit(cache=True)
def shuffled(mask: Array, dice: Array) -> Array:
    """The positions where a mask is true, in random order. Whichever comes first can then win a tie fairly."""
    positions = np.flatnonzero(mask)
    for i in range(1, len(positions)):
        j = int(roll(dice) * (i + 1))
        positions[i], positions[j] = positions[j], positions[i]
    return positions


@njit(cache=True)
def _box(rng: np.random.Generator) -> Any:
    box = List()
    box.append(rng)
    return box
