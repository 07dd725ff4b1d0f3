"""A policy at work in many runs. A live bandit is an agent with one run; a study's agents have many."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numba import njit

from bayesband.arrays import Array, Rows
from bayesband.beliefs import EngineBeliefs
from bayesband.costs import Costs, Purse
from bayesband.direction import Direction
from bayesband.errors import DataError, ImpossibleRowError, ModelError
from bayesband.inference import Inference
from bayesband.kernels import catch_up, postponed
from bayesband.model import ARM, BanditModel
from bayesband.picking import play_best, play_by_chance
from bayesband.policies.base import Learner, Player, Plays, Policy, check_policy, start
from bayesband.policies.problem import Problem
from bayesband.randomness import Stream, branch, generator, new_dice
from bayesband.stopping import Rule

NOTES = np.dtype([("step", np.int64), ("chance", float)])
"""What is kept beside each row: when its arm was played, and the probability that the policy gave it."""


@dataclass(frozen=True)
class Strategy:
    policy: Policy
    sign: int
    costs: Costs | None = None
    stop: Rule | None = None

    def __post_init__(self) -> None:
        check_policy(self.policy)
        if self.stop is not None and (isinstance(self.stop, type) or not isinstance(self.stop, Rule)):
            raise TypeError(f"stop must be a rule such as bb.stopping.Guarantee(), not {self.stop!r}.")
        if self.stop and isinstance(self.costs, Costs) and self.costs.budget is None:
            raise ValueError('A stopping rule knows nothing of costs. Take them from the model\'s "expected_reward".')

    @property
    def direction(self) -> Direction:
        return "maximize" if self.sign > 0 else "minimize"

    def check(self, inference: Inference) -> Player:
        """Refuse a model that the policy cannot play, without starting an engine."""
        return start(self.policy, Problem(inference, self.sign, 1, np.zeros(1, np.uint64)))


def observed_notes(rows: Rows, step: int) -> Array:
    """For rows from elsewhere, a step apart from `step` on. Each arm's share of them stands in for its chance."""
    notes = np.empty(len(rows), NOTES)
    notes["step"] = step + np.arange(len(rows))
    notes["chance"] = np.bincount(rows[ARM])[rows[ARM]] / max(len(rows), 1)
    return notes


def impossible_history(model: BanditModel, error: ImpossibleRowError) -> ModelError:
    explanation = model.explain_impossible(model.history[[error.row]])
    return ModelError(f"The model's own data do not fit it. Row {error.row}, {explanation}")


class Agent(EngineBeliefs):
    """While it chooses, the agent is also the `Beliefs` that its policy consults.

    It has an `engine` only if its policy or its stopping rule asks for the posterior. If `ragged`, runs may have
    different numbers of rows. If `supported`, all outcomes will be ones that the model allows.
    """

    def __init__(
        self,
        inference: Inference,
        strategy: Strategy,
        runs: int,
        seed: np.random.SeedSequence,
        *,
        ragged: bool = False,
        supported: bool = False,
    ) -> None:
        problem, model = Problem(inference, strategy.sign, runs, new_dice(branch(seed, 2))), inference.model
        super().__init__(problem, Stream(generator(branch(seed, 1))))
        self.player = player = start(strategy.policy, problem)
        self.memories: list[Learner] = [player.memory]
        self._watch_with(strategy.stop)
        self.purse = None if strategy.costs is None else Purse(strategy.costs, model, strategy.sign, runs)
        if self.purse and player.kind != "rewards":
            raise ValueError(
                f"{strategy.policy!r} does not estimate rewards, so it cannot weigh them against costs. "
                "Use an index policy, such as bb.ThompsonSampling() or bb.UCB1()."
            )
        self._pick = self._pay if self.purse else play_by_chance if player.kind == "chances" else play_best
        self._all_arms, self._one_decision = self.available, (runs, 1, problem.arms)
        self._rounds_at_once = max(1, 2**18 // (runs * problem.arms * player.draws))
        self._rewards_of = payoff = problem.rewards_of
        self._reward_field = payoff.field if payoff and strategy.sign > 0 else None
        self._limits = None if supported and not problem.limits_are_stated else problem.limits
        self.is_torn, self._must_prepare = False, bool(self._limits or (payoff and not self._reward_field))
        weighted = problem.forgets or ragged or (runs > 1 and self.purse is not None and self.purse.may_pass)
        self.is_faithful = problem.has_posterior and not weighted
        """Whether its engine holds the model's posterior given every row."""
        try:
            if problem.has_posterior:
                problem.posterior.start(runs, branch(seed, 0), weighted)
                self.engine = problem.posterior.engine
            self.recall(model.history, observed_notes(model.history, 1))
        except ImpossibleRowError as error:
            raise impossible_history(model, error) from None

    def resume(self, earlier: Self) -> None:
        """Carry on the count of steps, and the spending, of an agent that this one replaces."""
        self.step, self.rounds = earlier.step, earlier.rounds
        if self.purse and earlier.purse:
            self.purse.spent = earlier.purse.spent

    def view(self, rows: Rows, notes: Array, weights: Array | None = None) -> Plays:
        """Views of rows and their notes, for `choose` to fill in and for memories to learn from."""
        rewards = np.empty(rows.shape) if self._reward_field is None else rows[self._reward_field]
        sizes = rows[self._rewards_of.exposure] if self._rewards_of and self._rewards_of.exposure else None
        return Plays(rows, rows[ARM], rewards, notes["step"], notes["chance"], weights, sizes)

    def choose(self, plays: Plays, available: Array | None = None, count: int = 1, offset: int | None = None) -> None:
        """Fill in each row's arm, given its contexts. Each `count` rows of a run are a round of distinct arms.

        With an `offset`, they are a batch's part from that round on. All of a batch is scored as of its first step.
        """
        queries, arms, _, steps, chances, _, _ = plays
        size, step = arms.shape[1], self.step
        if size == 1 or offset is not None:
            scores = self.score(queries if count == 1 else queries[:, ::count], available)
            arm = self._pick(self.dice, scores, self.available, arms, steps, chances, step + (offset or 0), count)
            if arm >= 0:
                label = self._model.arms[arm]
                raise DataError(f"The expected reward of arm {label!r} is undefined (NaN) in this context.")
        elif count > 1 and self.player.sees_all:
            raise ValueError("A policy that sees every arm's outcome plays one arm in each round.")
        else:
            most = self._rounds_at_once * count
            with self.purse.undoing() if self.purse else nullcontext():
                for first in range(0, size, most):
                    self.choose(plays.among(slice(first, first + most)), available, count, first // count)
        if offset is None:
            self.advance(size // count)

    def advance(self, rounds: int) -> None:
        self.step, self.rounds = self.step + rounds, self.rounds + rounds

    def score(self, queries: Rows, available: Array | None = None) -> Array:
        """Shape (run, decision or 1, arm)."""
        self.queries, self.available = queries, self._all_arms if available is None else available
        scores = self.player.scores(self)
        if type(scores) is np.ndarray and scores.shape == self._one_decision:
            return scores
        return np.ascontiguousarray(np.broadcast_to(scores, self.shape), float)

    def learn(self, plays: Plays) -> None:
        """From plays that have their outcomes. If it fails, nothing is learned, or else the agent `is_torn`."""
        if postponed:
            catch_up()
        if self._must_prepare:
            self._prepare(plays)
        memory = None
        try:
            for memory in self.memories:
                memory.learn(plays)
        except BaseException as error:
            # An engine refuses rows whole, and it is the first memory.
            self.is_torn = not (isinstance(error, DataError) and self.is_faithful and memory is self.memories[0])
            raise

    def _prepare(self, plays: Plays) -> None:
        """Work out and check the rewards."""
        if self._rewards_of is not None and self._reward_field is None:
            plays.rewards[:] = self._signed(self._rewards_of(plays.rows))
        if self._limits and not np.isnan(outlier := _outside(plays.rewards, *self._limits)):
            low, high = sorted(self.sign * limit + 0 for limit in self._limits)
            raise DataError(f"A reward of {self.sign * outlier:g} is outside the bounds {low:g} to {high:g}.")

    def expect(self, queries: Rows) -> Array:
        """The policy's estimate of each arm's reward in each context, negated when minimising."""
        self.queries, self.available = queries, self._all_arms
        return self.player.memory.means(self)

    def verdict(self) -> tuple[Array, Array]:
        """Whether each run's stopping rule is met, and scores of shape (run, 1, arm) for its winner."""
        if self.watch is None:
            raise ValueError("There is no rule for when to stop. Pass one, such as stop=bb.stopping.Guarantee().")
        self.queries = self._model.schema.blank((self._problem.runs, 1))
        stop, scores = self.watch.verdict(self)
        return stop, self.expect(self.queries) if scores is None else scores

    def _watch_with(self, rule: Rule | None) -> None:
        problem, shared = self._problem, self._problem.has_posterior
        if rule is not None:
            problem.require_steady(rule)
        self.watch = None if rule is None else rule.start(problem)
        if self.watch is None:
            return
        if not problem.has_posterior or self.watch.memory is not problem.posterior:
            self.memories.append(self.watch.memory)
        elif not shared:
            # The engine goes first, since it may refuse the rows.
            self.memories.insert(0, problem.posterior)

    def _pay(self, *arguments: Any) -> int:
        return cast(Purse, self.purse).play(self.step - self.rounds, *arguments)

    def recall(self, rows: Rows, notes: Array) -> None:
        """Learn earlier rows, which a faithful engine must already have."""
        lacking = [m for m in self.memories if not (self.is_faithful and m is self._problem.posterior)]
        order, most = np.argsort(notes["step"], kind="stable"), max(1, 2**17 // self._problem.runs)
        for first in range(0, len(rows) if lacking else 0, most):
            some = order[None, first : first + most]
            plays = self.view(*(np.repeat(part[some], self._problem.runs, axis=0) for part in (rows, notes)))
            self._prepare(plays)
            for memory in lacking:
                memory.learn(plays)


@njit(cache=True)
def _outside(rewards: Array, low: float, high: float) -> float:
    """A reward beyond the limits by more than rounding error, or NaN."""
    slack = 1e-9 * (high - low)
    for reward in rewards.flat:
        if not low - slack <= reward <= high + slack:
            return reward
    return np.nan
