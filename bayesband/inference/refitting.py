"""NUTS and ADVI on PyMC's own machinery, compiled once and started from their last fit.

Their draws serve as particles: a row reweights them, and when the weights grow uneven the model is fitted again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr
from arviz_stats.base import array_stats
from pymc.pytensorf import find_rng_nodes, reseed_rngs

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ModelError
from bayesband.inference.particles.gaussian import Gaussian
from bayesband.inference.particles.moves import rejuvenate
from bayesband.inference.particles.population import Population
from bayesband.inference.particles.tempering import REFRESH, Condense, effective_share, temper
from bayesband.model import BanditModel
from bayesband.model.rebuild import to_pymc

_CHAINS = 4


@dataclass(frozen=True)
class Fit:
    points: Array
    weights: Array
    measures: dict[str, Any]


class Fitter(Protocol):
    def __call__(self, start: Refitted, count: int, rng: np.random.Generator) -> Fit:
        """`count` draws given `start.rows`. Its weighted points are near them."""


@dataclass(frozen=True, kw_only=True)
class Refitted(Population):
    UNSAVED = ("fitter",)

    fitter: Fitter
    measures: dict[str, Any] = field(default_factory=lambda: {"fits": 0})

    @classmethod
    def start(cls, model: BanditModel, fitter: Fitter, count: int, rng: np.random.Generator) -> Self:
        """Before any rows, draws from the prior need no fit."""
        prior = Population.from_prior(model, count, rng)
        # PyMC's model takes the rows as they came, so none may be merged into a share or a spread.
        tally = replace(prior.tally, bernoulli_outcome=None, normal_outcome=None)
        return cls(prior.density, prior.wide, tally, prior.points, prior.weights, prior.tuning, fitter=fitter)

    @property
    def rows(self) -> Rows:
        return np.repeat(self.tally.rows, self.tally.counts.round().astype(int))

    def learn(self, rows: Rows, rng: np.random.Generator, doubt: bool = False) -> Self:
        new = self.tally.of(rows)
        learned = replace(self, tally=self.tally.add(new.rows, new.counts))
        with np.errstate(divide="ignore"):
            logs = np.log(self.weights) + self.density.total_log_likelihood(self.points, new.rows, new.counts)
        if logs.max() == -np.inf:
            return learned._rescue(rows, rng).refresh(rng)
        weights = np.exp(logs - logs.max())
        learned = replace(learned, weights=weights / weights.sum())
        return learned if effective_share(learned.weights) >= REFRESH and not doubt else learned.refresh(rng)

    def refresh(self, rng: np.random.Generator) -> Self:
        fit = self.fitter(self, len(self.points), rng)
        measures = {"fits": self.measures["fits"] + 1} | fit.measures
        return replace(self, points=fit.points, weights=fit.weights, measures=measures)

    def diagnose(self) -> dict[str, Any]:
        count = len(self.points)
        return {"draws": count, "weight_ess": count * effective_share(self.weights)} | self.measures


class _OnPyMC:
    def __init__(self, model: BanditModel) -> None:
        self._declaration, self._density = model.declaration, model.density
        if self._density.lattice:
            raise ModelError(f'{type(self).__name__} cannot move discrete parameters. Use inference="auto".')

    @cached_property
    def _model(self) -> pm.Model:
        return to_pymc(self._declaration)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code stays behind, and is read back from PyTensor's cache."""
        return {"_declaration": self._declaration, "_density": self._density}

    def _data(self, rows: Rows) -> dict[str, Array]:
        return dict(zip(self._declaration.data, self._declaration.columns(rows), strict=True))


class NUTS(_OnPyMC):
    def __call__(self, start: Refitted, count: int, rng: np.random.Generator) -> Fit:
        trace = self.sample(start.rows, start.points[rng.choice(len(start.points), 64, p=start.weights)], count, rng)
        points = np.asfortranarray(self._density.unconstrain(self.parameters(trace))[:count])
        return Fit(points, np.full(count, 1 / count), self.measure(trace))

    def sample(self, rows: Rows, starts: Array | None, count: int, rng: np.random.Generator) -> xr.DataTree:
        """Each chain begins at one of `starts`, or where PyMC would. Poor chains get a second, slower try."""
        used = {variable.name for variable in self._compiled.shared_var_keys}
        compiled = self._compiled.with_data(**{name: x for name, x in self._data(rows).items() if name in used})
        if starts is not None:
            ordered = np.ascontiguousarray(starts[:, self._density.pymc_order])
            compiled = replace(compiled, initial_point_func=lambda seed: ordered[seed % len(ordered)])
        options = {"draws": -(-count // _CHAINS), "chains": _CHAINS, "progress_bar": False, "save_warmup": False}
        for tune, acceptance in ((200, 0.85), (1000, 0.98)):
            seed = int(rng.integers(2**32))
            trace = nutpie.sample(compiled, tune=tune, target_accept=acceptance, seed=seed, **options)
            measures = self.measure(trace)
            if measures["divergences"] <= count / 1000 and measures["r_hat"] < 1.03:
                break
        return trace

    def parameters(self, trace: xr.DataTree) -> Parameters:
        return {name: np.concatenate(trace.posterior[name].values) for name in self._declaration.parameters}

    def measure(self, trace: xr.DataTree) -> dict[str, Any]:
        values = [trace.posterior[name].values for name in self._declaration.parameters]
        flat = np.concatenate([x.reshape(*x.shape[:2], -1) for x in values], axis=2)
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
        return {
            "r_hat": float(array_stats.rhat(flat, chain_axis=0, draw_axis=1).max()),
            "ess_bulk": float(array_stats.ess(flat, chain_axis=0, draw_axis=1).min()),
            "divergences": int(trace.sample_stats["diverging"].sum()),
        }

    @cached_property
    def _compiled(self) -> Any:
        return nutpie.compile_pymc_model(self._model)


class ADVI(_OnPyMC):
    """Full-rank. Its draws are importance-weighted, and tempered to the posterior where weights would not do."""

    _STEPS = 2000

    def __call__(self, start: Refitted, count: int, rng: np.random.Generator) -> Fit:
        gaussian = self._optimize(start, rng)
        points = gaussian.color(rng.standard_normal((self._density.size, count)).T)
        path = Condense(gaussian, start.target)
        _, pareto_k = array_stats.psislw(-np.maximum(path.log_ratio(points), -1e300))
        points, weights, tuning = temper(points, np.full(count, 1 / count), path, start.tuning, rng)
        if pareto_k > 0.5:
            points, tuning = rejuvenate(points, weights, count, start.target, tuning, rng, until=0.2)
            weights = np.full(count, 1 / count)
        return Fit(points, weights, {"pareto_k": float(pareto_k), "repair_moves": tuning.moves - start.tuning.moves})

    def _optimize(self, start: Refitted, rng: np.random.Generator) -> Gaussian:
        approximation, step, rate, memory = self._compiled
        pm.set_data(self._data(start.rows), model=self._model)
        order = self._density.pymc_order
        size, group = len(order), approximation.groups[0]
        mean = start.weights @ start.points
        sd = np.maximum(start.points.std(0), 1e-12)[order]
        for variable in memory:
            variable.set_value(np.zeros_like(variable.get_value()))
        reseed_rngs(find_rng_nodes([entry.variable for entry in step.maker.inputs]), int(rng.integers(2**32)))
        group.shared_params["mu"].set_value(mean[order])
        # PyMC keeps the root's diagonal as the inverse softplus of its value.
        group.shared_params["L_tril"].set_value(np.diag(sd + np.log(-np.expm1(-sd)))[np.tril_indices(size)])
        for learning_rate in np.repeat([0.05, 0.02, 0.005, 0.001], self._STEPS // 4):
            rate.set_value(learning_rate)
            step()

        packed = np.zeros((size, size))
        packed[np.tril_indices(size)] = group.shared_params["L_tril"].get_value()
        np.fill_diagonal(packed, np.logaddexp(0, packed.diagonal()))
        fitted = np.column_stack([group.shared_params["mu"].get_value(), packed])[np.argsort(order)]
        if not np.isfinite(fitted).all():
            fitted = np.column_stack([mean, np.diag(start.points.std(0))])
        return Gaussian(fitted[:, 0], fitted[:, 1:], np.linalg.inv(fitted[:, 1:]))

    @cached_property
    def _compiled(self) -> tuple[Any, Any, Any, list[Any]]:
        """The approximation, its step function, the learning rate, and the optimiser's running averages."""
        inference, rate = pm.FullRankADVI(model=self._model), pytensor.shared(0.01)
        with self._model:
            # Without the score, PyMC's step function does not advance its random numbers.
            step = inference.objective.step_function(obj_optimizer=pm.adam(learning_rate=rate), score=True)
        updated = [entry.variable for entry in step.maker.inputs if entry.update is not None]
        memory = [v for v in updated if v not in inference.approx.params and isinstance(v.get_value(), np.ndarray)]
        return inference.approx, step, rate, memory


FITTERS: dict[str, Callable[[BanditModel], Fitter]] = {"nuts": NUTS, "advi": ADVI}
