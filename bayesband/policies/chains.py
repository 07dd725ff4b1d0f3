"""Arms that move between states, and their Whittle and Gittins indices."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesband.arrays import Array
from bayesband.errors import ModelError, check_probability

STATE = "state"
"""The context that holds every arm's state."""
_MOST_STATES = 200
_ALMOST_ONE = 1 - 1e-8
"""Stands for the long-run average, also where some states cannot reach each other."""


@dataclass(frozen=True, eq=False)
class Chains:
    """Markov arms. Give each array for all the arms, or with a leading axis for each.

    Parameters
    ----------
    rewards
        The expected reward of playing an arm in each state.
    played, resting
        The chance of moving from each state (row) to each state (column) in a round in which the arm is played, or
        is not. None means unknown. An arm that is "frozen" while it rests is a rested arm.
    resting_rewards
        What an arm earns in each state while it rests.
    """

    rewards: ArrayLike
    played: ArrayLike | None = None
    resting: ArrayLike | Literal["frozen"] | None = "frozen"
    resting_rewards: ArrayLike = 0.0

    def __post_init__(self) -> None:
        if np.ndim(self.rewards) not in (1, 2) or not 1 <= self.states <= _MOST_STATES:
            raise ValueError(f"rewards must have the shape (state,) or (arm, state), with up to {_MOST_STATES} states.")
        self.arrays(None)

    @property
    def states(self) -> int:
        return np.shape(self.rewards)[-1]

    @property
    def rested(self) -> bool:
        return isinstance(self.resting, str) and self.resting == "frozen"

    def unknown(self) -> Self:
        """The same arms, with their transitions left for a policy to learn."""
        return replace(self, played=None, resting="frozen" if self.rested else None)

    def signed(self, sign: int) -> Self:
        rewards, resting = (sign * np.asarray(part) for part in (self.rewards, self.resting_rewards))
        return replace(self, rewards=rewards, resting_rewards=resting)

    def indices(self, discount: float | None = None) -> Array:
        """Whittle's index of each state, shape (arm, state), for discounted rewards or their long-run average.

        It is the charge for playing at which playing and resting are equally good. For rested arms it is the
        Gittins index. Arms for which there is no such single charge are refused as not indexable.
        """
        indices, indexable = whittle(*self.known(None), discount)
        if not indexable.all():
            raise ModelError(
                f"The chain of arm {indexable.argmin()} is not indexable: in some state, a higher charge for playing "
                "makes playing better. It has no Whittle index."
            )
        return indices

    def is_indexable(self, discount: float | None = None) -> bool:
        return bool(whittle(*self.known(None), discount)[1].all())

    def known(self, arms: int | None) -> tuple[Array, Array]:
        rewards, moves = self.arrays(arms)
        if np.isnan(moves).any():
            raise ValueError("This needs the chains' transitions: give played= and resting=.")
        return rewards, moves

    def arrays(self, arms: int | None) -> tuple[Array, Array]:
        """Rewards of shape (arm, action, state) and moves of shape (arm, action, state, state), NaN if unknown.

        Action 0 is to rest, and 1 is to play.
        """
        states = self.states
        rewards = [_checked(name, getattr(self, name), (states,)) for name in ("resting_rewards", "rewards")]
        moves = [
            _moves("resting", np.eye(states) if self.rested else self.resting, states),
            _moves("played", self.played, states),
        ]
        sizes = {len(part) for part in (*rewards, *moves)} - {1}
        if len(sizes | {arms} - {None}) > 1:
            raise ValueError(
                f"The chains are for {' and '.join(map(str, sorted(sizes)))} arms" + (f", not {arms}." if arms else ".")
            )
        count = arms or max(sizes, default=1)
        return (
            np.stack([np.broadcast_to(part, (count, states)) for part in rewards], axis=1),
            np.stack([np.broadcast_to(part, (count, states, states)) for part in moves], axis=1),
        )


def _checked(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    numbers = np.full(shape, values, float) if np.ndim(values) == 0 else np.asarray(values, float)
    if shape not in (numbers.shape, numbers.shape[1:]) or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite numbers of shape {shape}, or that for each arm, not {numbers.shape}.")
    return numbers.reshape(-1, *shape)


def _moves(name: str, values: ArrayLike | None, states: int) -> Array:
    if values is None:
        return np.full((1, states, states), np.nan)
    if isinstance(values, str):
        raise ValueError(f"{name} must be a matrix or None{', or ' + repr('frozen') if name == 'resting' else ''}.")
    moves = _checked(name, values, (states, states))
    if (moves < 0).any() or not np.allclose(moves.sum(-1), 1):
        raise ValueError(f"Each row of {name} must hold probabilities that sum to 1.")
    return moves / moves.sum(-1, keepdims=True)


def whittle(rewards: Array, moves: Array, discount: float | None) -> tuple[Array, Array]:
    """Indices and whether they exist, for arrays as in `Chains.arrays` but with any leading axes.

    It starts from playing in every state, and raises the charge. Under a fixed policy, a state's advantage of playing
    is linear in the charge, so the next state to come to rest is the first whose line reaches zero.
    """
    discount = _ALMOST_ONE if discount is None else check_probability("discount", discount)
    states, lead = rewards.shape[-1], moves.shape[:-3]
    rewards, shift = np.broadcast_to(rewards, (*lead, 2, states)), moves[..., 1, :, :] - moves[..., 0, :, :]
    plays, indices, indexable = np.ones((*lead, states), bool), np.zeros((*lead, states)), np.ones(lead, bool)
    for _ in range(states):
        # The last term takes a constant from every value. That changes no advantage, and keeps the system well posed.
        system = (
            np.eye(states)
            - discount * np.where(plays[..., None], moves[..., 1, :, :], moves[..., 0, :, :])
            + 1 / states
        )
        earned = np.stack([np.where(plays, rewards[..., 1, :], rewards[..., 0, :]), plays], axis=-1)
        later = discount * shift @ np.linalg.solve(system, earned)
        gain, work = rewards[..., 1, :] - rewards[..., 0, :] + later[..., 0], 1 + later[..., 1]
        charges = np.where(plays, 1e100, np.inf)
        np.divide(gain, work, out=charges, where=plays & (work > 0))
        charge = charges.min(-1, keepdims=True)
        slack = 1e-6 * (np.abs(gain) + np.abs(charge * work) + np.abs(rewards).max())
        indexable &= (plays | (gain - charge * work <= slack)).all(-1)
        stops = np.arange(states) == charges.argmin(-1, keepdims=True)
        indices, plays = np.where(stops, charge, indices), plays & ~stops
    return indices, indexable
