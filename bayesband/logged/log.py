"""A log of decisions, as users hand it over, and the questions that they can ask of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.counts import COUNTS, expanded
from bayesband.direction import Direction
from bayesband.display import Part, Shown
from bayesband.errors import DataError, check_number, check_probability, listing
from bayesband.files import Layout
from bayesband.frames import as_table, parse_propensities
from bayesband.logged import sequences
from bayesband.logged.evaluation import Evaluation, evaluate, overlap
from bayesband.logged.regression import predict_rewards
from bayesband.randomness import RandomSeed, generator, seed_sequence

if TYPE_CHECKING:
    import pymc as pm

    from bayesband.policies import Policy

_MOST_CELLS = 3 * 10**8
"""Rows times arms, where either a target or the predictions differ from row to row."""


class Log(Shown):
    """Decisions and their rewards, in the order in which they were made.

    Parameters
    ----------
    table
        A table or a file, such as a bandit's history or export. Rows that are marked as pending are left out.
    arm, reward, propensity
        The columns for the arm played, what it earned, and the probability that it had. The last may be absent.
    contexts
        The columns on which the logging policy's choices depended, or that predict the reward.
    arms
        All that could be played. By default those in the table.
    bounds
        The lowest and highest possible reward. By default (0, 1) if every reward is one of those.
    """

    def __init__(
        self,
        table: Any,
        *,
        arm: str = "arm",
        reward: str = "reward",
        propensity: str = "propensity",
        contexts: Sequence[str] = (),
        arms: Sequence[Any] | None = None,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        self.contexts = [contexts] if isinstance(contexts, str) else list(contexts)
        layout: Layout = {arm: str if arms is None else list(arms), reward: float, propensity: float, "pending": float}
        if taken := layout.keys() & self.contexts:
            raise DataError(f"A context is known before the decision, so it cannot be the column {min(taken)!r}.")
        layout |= dict.fromkeys(self.contexts, object)
        table, _ = expanded(as_table(table, {**COUNTS, **layout}), arm, reward, layout, True)
        needed = [arm, reward, *self.contexts, *[propensity] * (propensity != "propensity")]
        if missing := [name for name in needed if name not in table]:
            raise DataError(f"The table has no column {listing(missing)}. It has {listing(table)}.")
        pending = (
            table.reindex(columns=["pending", "state"]).isin({"pending": [1, True], "state": ["pending"]}).any(axis=1)
        )
        self.table, self._pending, self._names = table[~np.asarray(pending)], int(pending.sum()), (arm, reward)
        if not len(self.table):
            raise DataError("The log has no rewards yet.")
        labels = self.table[arm].dropna().unique().tolist() if arms is None else list(arms)
        self.arms = pd.Index(labels, name="arm", tupleize_cols=False)
        self.arms = self.arms.sort_values(key=_natural) if arms is None else self.arms
        self._played = self.arms.get_indexer(pd.Index(self.table[arm], tupleize_cols=False))
        self._refuse(arm, self._played < 0, f"is not one of {listing(self.arms)}")
        self._rewards = pd.to_numeric(self.table[reward], errors="coerce").to_numpy(float, na_value=np.nan)
        self._refuse(reward, ~np.isfinite(self._rewards), 'is not a number. A column "pending" marks rows to leave out')
        self.bounds = (0.0, 1.0) if bounds is None and np.isin(self._rewards, (0, 1)).all() else bounds
        if self.bounds is not None:
            low, high = (check_number("Each of the bounds", bound) for bound in self.bounds)
            self._refuse(
                reward, (self._rewards < low) | (self._rewards > high) | (low >= high), "is outside the bounds"
            )
        for name in self.contexts:
            self._refuse(name, self.table[name].isna().to_numpy(), "is missing")
        self._propensities = parse_propensities(self.table, propensity)

    def evaluate(
        self, target: Any = "uniform", *, predictions: Any = None, ci_prob: float = 0.95, random_seed: RandomSeed = 0
    ) -> Evaluation:
        """The mean reward that a fixed policy would have earned on these rows, by four estimators.

        `target` is "uniform", an arm, a dict of probabilities by arm, an arm for each row, an array (row, arm) of
        probabilities, or a function from the table to one of those. `predictions` of each arm's reward in each row
        replace the doubly robust estimator's own regression. They must not have seen that row or later ones.
        """
        check_probability("ci_prob", ci_prob)
        known, chances = self._with_propensities(), self._chances(target(self.table) if callable(target) else target)
        blocks = (
            self._predictions() if predictions is None else [(slice(None), self._by_row("predictions", predictions))]
        )
        return self._evaluate(known, chances, blocks, ci_prob, random_seed)

    def replay(
        self,
        model: pm.Model,
        policy: Policy | None = None,
        *,
        inference: str = "auto",
        direction: Direction = "maximize",
        ci_prob: float = 0.95,
        random_seed: RandomSeed = None,
    ) -> pd.Series:
        """The mean reward of a bandit that learns as it goes, from the rows on which it agrees with the log.

        Unless the log is uniform, rows are first thinned until it is. The bandit is only as old as the `rows` it kept.
        """
        from bayesband.logged.replay import agreeing_rows

        check_probability("ci_prob", ci_prob)
        known, seed = np.flatnonzero(self._with_propensities()), seed_sequence(random_seed)
        chances = self._propensities[known]
        if overlap(1 / (len(self.arms) * chances))["verdict"] == "lacking":
            raise DataError(
                "The log hardly plays some arms in some rows, so it cannot say what they would have earned."
            )
        even = known[generator(seed).random(len(known)) * chances <= chances.min()]
        table = self.table.iloc[even].assign(arm=self.arms[self._played[even]])
        kept = even[agreeing_rows(table, self._names[1], list(self.arms), model, policy, inference, direction, seed)]
        figures = sequences.fixed_interval(self._rewards[kept], np.ones(len(kept)), self.bounds, ci_prob)
        return pd.Series(
            {"rows": len(kept)} | dict(zip(("estimate", "se", "lower", "upper"), figures, strict=True)), dtype=object
        )

    def arm_means(self, *, ci_prob: float = 0.95) -> pd.DataFrame:
        """By arm: rows, the mean reward, and an interval that holds however adaptively the arms were played.

        Without `contexts` it is a confidence sequence, which also holds however often it is looked at. With them, it
        is the doubly robust estimate of always playing the arm.
        """
        check_probability("ci_prob", ci_prob)
        counts = np.bincount(self._played, minlength=len(self.arms))
        if not self.contexts:
            figures = sequences.arm_sequences(self._played, self._rewards, counts, self.bounds, ci_prob)
        else:
            known, blocks = self._with_propensities(), list(self._predictions())
            each = [self._evaluate(known, np.arange(len(counts)) == a, blocks, ci_prob, 0) for a in range(len(counts))]
            figures = np.array([one.estimates.loc["doubly robust", ["estimate", "lower", "upper"]] for one in each]).T
            figures[0] = figures[0].clip(*figures[1:])
        return pd.DataFrame({"n": counts} | dict(zip(("mean", "lower", "upper"), figures, strict=True)), self.arms)

    def _parts(self) -> list[Part]:
        stated = int(np.isfinite(self._propensities).sum())
        lines = {
            "arms": listing(self.arms),
            "contexts": listing(self.contexts),
            "rows": f"{len(self.table):,}, {stated:,} with a propensity"
            + f"; {self._pending:,} pending" * bool(self._pending),
            "mean reward": f"{self._rewards.mean():.4g}",
        }
        return ["Log", list(lines.items())]

    def _evaluate(self, known: Array, chances: Array, blocks: Any, ci_prob: float, seed: RandomSeed) -> Evaluation:
        used = np.flatnonzero(chances) if chances.ndim == 1 and np.count_nonzero(chances) == 1 else slice(None)
        rows, chances = np.arange(len(known)), np.broadcast_to(chances, (len(known), len(self.arms)))
        expected, fitted = np.empty((2, len(known)))
        for some, predicted in blocks:
            expected[some] = np.einsum("ra,ra->r", chances[some][:, used], predicted[:, used], dtype=float)
            fitted[some] = predicted[np.arange(len(predicted)), self._played[some]]
        weights = chances[rows, self._played] / self._propensities
        weights, rewards, expected, fitted = (part[known] for part in (weights, self._rewards, expected, fitted))
        rng = generator(seed_sequence(seed))
        left_out = {"pending": self._pending, "without_propensity": int((~known).sum())}
        return evaluate(weights, rewards, expected, fitted, self.bounds, ci_prob, rng, left_out)

    def _predictions(self) -> Any:
        if self.contexts and len(self.table) * len(self.arms) > _MOST_CELLS:
            raise DataError(f"With contexts, a log's rows times its arms can be at most {_MOST_CELLS:,}.")
        return predict_rewards(self.table[self.contexts], self._played, self._rewards, len(self.arms))

    def _with_propensities(self) -> Array:
        if not (known := np.isfinite(self._propensities)).any():
            raise DataError(
                "This needs the probability that each decision had. Name its column with propensity=. A bandit "
                "records it if it has a store, or propensities=True."
            )
        return known

    def _chances(self, target: Any) -> Array:
        count = len(self.arms)
        if isinstance(target, str) and target == "uniform" and target not in self.arms:
            return np.full(count, 1 / count)
        if hasattr(target, "scores") or hasattr(target, "start"):
            raise DataError(
                f"{target!r} learns as it goes, so it has no fixed probabilities. Use replay(model, policy)."
            )
        if np.ndim(target) == 1 and not isinstance(target, tuple) and len(target) != len(self.table):
            raise DataError(f"The target needs an arm for each of the {len(self.table):,} rows that are not pending.")
        if isinstance(target, Mapping):
            chances = np.zeros(count)
            chances[self._positions(list(target))] = list(target.values())
        elif np.ndim(target) == 0 or isinstance(target, tuple):
            chances = np.arange(count) == self._positions([target])
        elif np.ndim(target) == 1:
            chances = np.arange(count) == self._positions(target)[:, None]
        else:
            chances = self._by_row("target", target)
        if not ((chances >= 0).all() and np.allclose(chances.sum(-1), 1, atol=1e-5)):
            raise DataError("The target's probabilities must sum to 1, with none below 0.")
        return chances

    def _positions(self, labels: Any) -> Array:
        labels = pd.Index(labels, tupleize_cols=False)
        found = self.arms.get_indexer(labels)
        found = (
            np.where(found < 0, self.arms.map(str).get_indexer_for(labels.map(str)), found)
            if (found < 0).any()
            else found
        )
        if (found < 0).any():
            raise DataError(
                f"The log has no arm {labels[found < 0].tolist()[0]!r}, only {listing(self.arms)}. If it could have "
                "been played, list it in arms=."
            )
        return found

    def _by_row(self, name: str, values: Any) -> Array:
        if isinstance(values, pd.DataFrame):
            values = values.set_axis(self._positions(values.columns), axis=1).sort_index(axis=1)
        values, shape = np.asarray(values, float), (len(self.table), len(self.arms))
        if values.shape != shape or not np.isfinite(values).all():
            raise DataError(
                f"{name} must have a number for each row and arm, in the shape {shape}, not {values.shape}."
            )
        return values

    def _refuse(self, column: str, wrong: Array, problem: str) -> None:
        if wrong.any():
            [cell], row = self.table[column][wrong][:1].tolist(), self.table.index[wrong][0]
            raise DataError(f'Row {row}, column "{column}": {cell!r} {problem}.')


def _natural(labels: pd.Index) -> pd.Index:
    """Numbers in their order, also where a file has given them as text."""
    numbers = pd.to_numeric(labels.map(str), errors="coerce")
    return labels.map(str) if numbers.hasnans else numbers
