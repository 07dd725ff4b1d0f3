"""Optimisation by a judge who can only say which of two candidates is better."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, NamedTuple

import gpytorch
import numpy as np
import pandas as pd
import torch
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.means import ZeroMean
from scipy import special

from bayesband.arrays import Array
from bayesband.display import Part, Shown
from bayesband.errors import DataError, check_probability, in_row, listing
from bayesband.frames import as_table
from bayesband.optimize.comparisons import Utility, default_kernel
from bayesband.optimize.keeping import Inputs
from bayesband.optimize.optimizer import Best
from bayesband.optimize.process import Prior
from bayesband.optimize.region import Region, satisfies
from bayesband.optimize.search import quietly
from bayesband.optimize.space import Choice, Dimension, Space
from bayesband.optimize.spreading import spread
from bayesband.optimize.surrogate import check_prior
from bayesband.randomness import RandomSeed, branch, generator
from bayesband.storage.database import Entry, Store
from bayesband.storage.journal import Kept, reads, writes
from bayesband.storage.settings import Setup

type Winner = Literal["first", "second", "tie"]

_SIDES, _WINNERS = ("first", "second"), ("first", "second", "tie")
_CANDIDATES, _MOST_COMPARISONS = 200, 2000


class Comparison(NamedTuple):
    """Two candidates to judge. Give the comparison, or its id, to `PreferenceOptimizer.tell` with the winner."""

    id: int
    first: dict[str, Any]
    second: dict[str, Any]


@dataclass(frozen=True)
class _Pair:
    params: tuple[dict[str, Any], dict[str, Any]]
    points: Array
    winner: str | None = None


class PreferenceOptimizer(Kept, Shown):
    """Suggests pairs to compare, and learns which inputs the judge likes best.

    Parameters
    ----------
    space, constraints, random_seed, store, replay
        As for `Optimizer`.
    kernel
        A GPyTorch kernel for the utility over the unit cube, in units of the judge's noise. It is copied.
    """

    KIND = "preference search"

    def __init__(
        self,
        space: Mapping[str, Dimension],
        *,
        constraints: Callable[..., bool] | Sequence[Callable[..., bool]] = (),
        kernel: gpytorch.kernels.Kernel | None = None,
        random_seed: RandomSeed = None,
        store: Store | None = None,
        replay: bool = False,
    ) -> None:
        self._space = Space(space)
        if not self._space.varying:
            raise ValueError("There is nothing to compare: no input varies.")
        if not isinstance(kernel, gpytorch.kernels.Kernel | None):
            raise TypeError(f"kernel must be a GPyTorch kernel, not {kernel!r}.")
        self._constraints = [constraints] if callable(constraints) else list(constraints)
        self._kernel = deepcopy(kernel or default_kernel(self._space.size, len(self._space.varying))).double()
        check_prior(Prior(self._kernel, ZeroMean(), GaussianLikelihood()), torch.eye(3, self._space.size).double())
        self._inputs = Inputs(self._space)
        self._keep(store, replay, random_seed)

    @writes
    def ask(self) -> Comparison:
        """The pair whose better half is expected to be best, once a few have been spread evenly.

        Which of the two comes first is random, so that a judge's leaning to one side favours no inputs.
        """
        rng, region = generator(branch(self._seed, 1, len(self._pairs))), self._region()
        points, pending = None, [pair.points for pair in self._pairs if pair.winner is None]
        if len(self._pairs) - len(pending) >= min(2 + len(self._space.varying) // 2, 8):
            points = self._belief().best_pair(region, pending, rng)
        if points is None:
            points = self._spread(region, pending, rng)
        first_params, second_params = self._space.decode(rng.permutation(points))
        self._add("ask", [self._pair(first_params, second_params, None)])
        return Comparison(len(self._pairs) - 1, dict(first_params), dict(second_params))

    @writes
    def tell(self, comparison: Comparison | int, winner: Winner) -> None:
        """Record "first", "second" or "tie", in any order. Repeating it does nothing; changing it is refused."""
        key = comparison.id if isinstance(comparison, Comparison) else comparison
        if not isinstance(key, Integral) or isinstance(key, bool) or not 0 <= key < len(self._pairs):
            raise DataError(f"There is no comparison {key!r}. For pairs from elsewhere, use observe(better, worse).")
        pair = self._pairs[key]
        if isinstance(comparison, Comparison) and (self._pair(*comparison[1:], None).points != pair.points).any():
            raise DataError(f"Comparison {key} had other candidates. For those, use observe(better, worse).")
        if pair.winner not in (None, _check_winner(winner)):
            raise DataError(f"Comparison {key} already has the winner {pair.winner!r}. Add a repeat with observe.")
        if self._journal and pair.winner is None:
            self._journal.add("tell", {"rows": {"id": [int(key)], "winner": [winner]}})
        self._pairs[key] = replace(pair, winner=winner)

    @writes
    def observe(self, better: Any, worse: Mapping[str, Any] | None = None) -> None:
        """Learn that one set of inputs beat another, or from a table such as `history` gives."""
        if worse is not None:
            self._add("observe", [self._pair(better, worse, "first")])
            return
        first, second = (self._space.layout(side + "[{}]") for side in _SIDES)
        table, pairs = as_table(better, {"winner": (*_WINNERS, "pending")} | first | second), []
        if "winner" not in table:
            raise DataError('Give observe(better, worse), or a table with the column "winner", as history() does.')
        for label, row in zip(table.index, table.to_dict("records"), strict=True):
            first, second = (
                {name: row[f"{side}[{name}]"] for name in self._space.dimensions if f"{side}[{name}]" in row}
                for side in _SIDES
            )
            with in_row(label):
                if row["winner"] != "pending":
                    pairs.append(self._pair(first, second, _check_winner(row["winner"])))
        self._add("observe", pairs)

    @property
    @reads
    def best(self) -> Best:
        """The compared candidate with the highest posterior utility, the id of its comparison, and that utility."""
        belief = self._belief()
        key, side = belief.origins[belief.leader]
        if not satisfies(self._constraints, self._pairs[key].params[side]):
            raise DataError("No candidate that has been compared meets the constraints yet.")
        return Best(key, dict(self._pairs[key].params[side]), float(belief.means[belief.leader]))

    @reads
    def history(self) -> pd.DataFrame:
        """A row for each comparison: its id, `first[name]` and `second[name]` for each input, and the winner."""
        columns: dict[str, Any] = {"id": np.arange(len(self._pairs))}
        for position, side in enumerate(_SIDES):
            for name, dimension in self._space.dimensions.items():
                values = [pair.params[position].get(name, np.nan) for pair in self._pairs]
                columns[f"{side}[{name}]"] = pd.Series(values, dtype=object if isinstance(dimension, Choice) else None)
        return pd.DataFrame(columns | {"winner": [pair.winner or "pending" for pair in self._pairs]})

    @reads
    def predict(self, params: Any, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """For a dict or a table of inputs: the utility less the best candidate's, and the chance of beating that."""
        table = self._space.as_inputs(params)
        return self._belief().predict(self._space.encode(self._space.parse_rows(table)), ci_prob).set_axis(table.index)

    @reads
    def plot(self, *names: str, ax: Any = None) -> Any:
        """As `Optimizer.plot`, for the utility less the best candidate's."""
        from bayesband.reporting import optimizer_plots

        optimizer_plots.check_names(self._space, names)
        if absent := [name for name in names if name not in self.best.params]:
            raise ValueError(f"The best candidate has no input {listing(absent)}.")
        return optimizer_plots.plot_posterior(self._belief(), self.best.params, names, None, ax)

    @reads
    def _parts(self) -> list[Part]:
        judged = sum(pair.winner is not None for pair in self._pairs)
        lines = {
            "space": str(self._space),
            "comparisons": f"{judged:,} judged, {len(self._pairs) - judged:,} pending",
            "best": judged and str(self.best.params),
        }
        return ["PreferenceOptimizer", list(lines.items())]

    def _pair(self, first: Any, second: Any, winner: str | None) -> _Pair:
        params = self._space.parse(first), self._space.parse(second)
        return _Pair(params, self._space.encode(list(params)), winner)

    def _add(self, kind: str, pairs: list[_Pair]) -> None:
        if len(self._pairs) + len(pairs) > _MOST_COMPARISONS:
            raise DataError(f"A preference search takes at most {_MOST_COMPARISONS:,} comparisons.")
        if self._journal and pairs:
            cells: dict[str, Any] = {"id": list(range(len(self._pairs), len(self._pairs) + len(pairs)))}
            for position, side in enumerate(_SIDES):
                cells |= self._inputs.encode([pair.params[position] for pair in pairs], side + "[{}]")
            self._journal.add(kind, {"rows": cells | {"winner": [pair.winner for pair in pairs]}})
        self._pairs += pairs

    def _describe(self) -> tuple[Setup, str]:
        return self._inputs.describe(), ""

    def _clear(self) -> None:
        self._pairs: list[_Pair] = []
        self._beliefs: dict[int, _Belief] = {}

    def _apply(self, entry: Entry, quietly: bool) -> None:
        cells = entry.data["rows"]
        for row, (key, winner) in enumerate(zip(cells["id"], cells["winner"], strict=True)):
            if entry.kind == "tell":
                self._pairs[key] = replace(self._pairs[key], winner=winner)
            else:
                first, second = (self._inputs.decode(cells, row, side + "[{}]") for side in _SIDES)
                self._pairs.append(self._pair(first, second, winner))

    def _spread(self, region: Region, pending: list[Array], rng: np.random.Generator) -> Array:
        """Two new points or, in a small space, a pair that is not pending if one can be found."""
        for _ in range(20):
            first = spread(region, region.taken[:0], True, branch(self._seed, 0), rng)
            rest = replace(region, taken=np.vstack([region.taken, first]))
            pair = np.array([first, spread(rest, first[None], True, branch(self._seed, 0), rng)])
            if not any((other == pair).all() or (other[::-1] == pair).all() for other in pending):
                break
        return pair

    def _region(self) -> Region:
        size = self._space.size
        taken = np.array([pair.points for pair in self._pairs]).reshape(-1, size)
        return Region(self._space, self._constraints, taken, taken[:0], taken[:0], np.zeros(size), np.ones(size))

    def _belief(self) -> _Belief:
        """Fitted from the kernel's first values each time, so that no report changes what is asked."""
        judged = {key: pair for key, pair in enumerate(self._pairs) if pair.winner}
        if not judged:
            raise DataError("No comparison has been judged yet.")
        if len(judged) not in self._beliefs:
            self._beliefs = {len(judged): _Belief(self._space, deepcopy(self._kernel), judged, self._constraints)}
        return self._beliefs[len(judged)]


class _Belief:
    def __init__(
        self, space: Space, kernel: gpytorch.kernels.Kernel, pairs: Mapping[int, _Pair], constraints: Sequence[Any]
    ) -> None:
        # A tie is a win for each side.
        wins = [
            pair.points[::order]
            for pair in pairs.values()
            for order, side in zip((1, -1), _SIDES, strict=True)
            if pair.winner in (side, "tie")
        ]
        self.space, self.origins = space, [(key, side) for key in pairs for side in (0, 1)]
        self.points = np.concatenate([pair.points for pair in pairs.values()])
        with quietly(len(wins)):
            self._utility = Utility(kernel, *np.array(wins).swapaxes(0, 1))
            self.means, _ = self._utility.predict(self.points)
        allowed = [satisfies(constraints, params) for pair in pairs.values() for params in pair.params]
        self._standing = np.where(allowed, self.means, -np.inf)
        self.leader = int(self._standing.argmax())
        self.values = self.means - self.means[self.leader]

    def predict(self, points: Array, ci_prob: float) -> pd.DataFrame:
        with quietly(len(self.points)):
            mean, variance = self._utility.gaps(points, self.points[self.leader])
        reach = special.ndtri((1 + check_probability("ci_prob", ci_prob)) / 2) * np.sqrt(variance)
        chance = special.ndtr(mean / np.sqrt(1 + variance))
        return pd.DataFrame({"median": mean, "lower": mean - reach, "upper": mean + reach, "prob_beats_best": chance})

    def best_pair(self, region: Region, pending: list[Array], rng: np.random.Generator) -> Array | None:
        """Among random candidates, then again around the two that were found. None if fewer than two are allowed.

        Pending pairs' candidates are left out, but for the leader.
        """
        order = np.argsort(-self._standing)[:3]
        leaders = self.points[order[self._standing[order] > -np.inf]]
        busy = np.reshape(pending, (-1, self.space.size))
        region, pair = replace(region, taken=busy), self.points[[self.leader]][: len(leaders)]
        for centres in (self.points[order], None):
            drawn = [region.near(pair if centres is None else centres, _CANDIDATES, rng)]
            drawn += [] if centres is None else [region.everywhere(_CANDIDATES, rng)]
            candidates = np.vstack([pair, (both := np.vstack(drawn))[region.allowed(both)]])
            if len(candidates := np.unique(candidates, axis=0)) < 2:
                return None
            with quietly(len(self.points)):
                scores = _expected_better(*self._utility.predict(candidates))
            pair = candidates[list(np.unravel_index(scores.argmax(), scores.shape))]
        return (
            None
            if any(np.array_equal(np.unique(other, axis=0), np.unique(pair, axis=0)) for other in pending)
            else pair
        )


def _expected_better(mean: Array, covariance: Array) -> Array:
    """For each two candidates, the expected utility of the one that the judge will pick."""
    variances = covariance.diagonal()
    gaps, spreads = mean[:, None] - mean, np.maximum(variances[:, None] + variances - 2 * covariance, 0)
    noisy = np.sqrt(spreads + 1)
    z = gaps / noisy
    expected = mean + gaps * special.ndtr(z) + spreads / noisy * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    np.fill_diagonal(expected, -np.inf)
    return expected


def _check_winner(winner: Any) -> str:
    if not isinstance(winner, str) or winner not in _WINNERS:
        raise DataError(f"The winner is one of {listing(_WINNERS)}, not {winner!r}.")
    return winner
