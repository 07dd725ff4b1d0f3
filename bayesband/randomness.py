"""Seeds, and random streams that both NumPy and Numba kernels can draw from."""

import numpy as np
from numba import njit

from bayesband.arrays import Array

type RandomSeed = int | np.random.SeedSequence | np.random.Generator | None

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.float64(1).view(np.uint64)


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
    """One source of randomness: `rng` for NumPy, and `dice` for a Numba kernel."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.dice = rng, rng.bit_generator.random_raw(1)

    def jump(self, words: Array, count: int) -> None:
        """To a place that depends only on three words and a count. A new stream would take ten times as long."""
        bits = self.rng.bit_generator
        state = {"state": np.append(words, np.uint64(count << 20))}
        bits.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}
        self.dice = bits.random_raw(16)[-1:]


def new_dice(seed: np.random.SeedSequence) -> Array:
    """The state for `roll`. Unlike a Generator, it costs nothing to pass to a kernel."""
    return seed.generate_state(1, np.uint64)


@njit(inline="always")
def roll(dice: Array) -> float:
    """A uniform number in [0, 1)."""
    return uniform(skip(dice, 1), 0)


@njit(inline="always")
def skip(dice: Array, count: int) -> np.uint64:
    """Set so many numbers aside, and return the state from which `uniform` gives them in any order."""
    state = dice[0]
    dice[0] = state + np.uint64(count) * _STRIDE
    return state


@njit(inline="always")
def uniform(state: np.uint64, place: int) -> float:
    """By SplitMix64. The bits become the fraction of a number from 1 to 2, since most processors convert slowly."""
    bits = state + np.uint64(place + 1) * _STRIDE
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12) | _ONE).view(np.float64) - 1


@njit(cache=True)
def shuffled(mask: Array, dice: Array) -> Array:
    """The positions where a mask is true, in random order. Whichever comes first can then win a tie fairly."""
    positions = np.flatnonzero(mask)
    for i in range(1, len(positions)):
        j = int(roll(dice) * (i + 1))
        positions[i], positions[j] = positions[j], positions[i]
    return positions
