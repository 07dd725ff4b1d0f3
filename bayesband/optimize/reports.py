"""What the fitted model says about the function, in the user's units and direction."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from bayesband.arrays import Array
from bayesband.errors import check_probability
from bayesband.optimize.record import VALUE, Data
from bayesband.optimize.region import Region
from bayesband.optimize.search import GPSearch, quietly

if TYPE_CHECKING:
    import xarray as xr

_AT_ONCE, _MOST_JOINT = 2048, 5000


class Belief:
    def __init__(self, search: GPSearch, data: Data, region: Region, sign: int) -> None:
        self._search, self._region, self._flip = search, region, -sign
        self.data, self.space, self.points, self.values = data, region.space, data.points, -sign * data.values
        with quietly(len(data.values)):
            self._process, self._warp = fit = search.fit(data)
        self.noisy = search.is_noisy(fit)

    @cached_property
    def fitted(self) -> Array:
        """The posterior median at the data, with lower being better."""
        return self._warp.invert(_array(self._process.fitted))

    def predict(self, points: Array, ci_prob: float) -> pd.DataFrame:
        check_probability("ci_prob", ci_prob)
        parts = [self._process.predict(self._search.tensor(some)) for some in _blocks(points)]
        mean, variance = (np.concatenate([_array(getattr(at, name)) for at in parts]) for name in ("mean", "variance"))
        return self._interval(mean, np.sqrt(variance), ci_prob)

    def acquisition(self, points: Array) -> Array:
        """From 0 to 1 over these points."""
        with quietly(len(self.data.values)):
            score = self._search.score(self.data, self._region, np.random.default_rng(0))
            scores = np.concatenate([_array(score(self._search.tensor(some))) for some in _blocks(points)])
        if self._search.acquisition.logarithmic:
            return np.exp(scores - scores.max())
        return (scores - scores.min()) / (np.ptp(scores) or 1)

    def leave_one_out(self) -> pd.DataFrame:
        """The hyperparameters and the warp stay as they were fitted to all the values."""
        mean, variance = map(_array, self._process.leave_one_out())
        z = self._flip * (_array(self._process.y) - mean) / np.sqrt(variance)
        table = self._interval(mean, np.sqrt(variance), 0.89).assign(z=z, pit=stats.norm.cdf(z))
        table.insert(0, VALUE, self.values)
        return table.set_axis(pd.Index(self.data.ids, name="id"))

    def diagnose(self) -> pd.Series:
        z, warp, prior = self.leave_one_out().z, self._warp, self._process.prior
        drawn_in = "high" if self._flip * warp.reach > 0 else "low"
        measures = {
            "points": len(z),
            "warp": "none" if np.isinf(warp.reach) else f"a logarithm that draws in {drawn_in} values",
            "noisy": self.noisy,
            "noise": self._noise * float(np.exp(-warp.log_slope(np.median(self.data.values, keepdims=True)))[0]),
            "loo_z_sd": float(np.sqrt((z * z).mean())),
            "loo_coverage_50": float((z.abs() < stats.norm.ppf(0.75)).mean()),
            "loo_coverage_89": float((z.abs() < stats.norm.ppf(0.945)).mean()),
        }
        lengths = getattr(prior.kernel, "base_kernel", prior.kernel).lengthscale
        if lengths is not None and lengths.numel() == self.space.size:
            own = _array(lengths).ravel()
            measures |= {f"lengthscale[{name}]": own[self.space.spans[name]].min() for name in self.space.varying}
        return pd.Series(measures, dtype=object)

    def posterior(self, others: Array | None, draws: int, rng: np.random.Generator) -> xr.DataTree:
        import xarray as xr

        count, points = (
            len(self.data.ids),
            self.data.points if others is None else np.vstack([self.data.points, others]),
        )
        if len(points) > _MOST_JOINT:
            raise ValueError(
                f"Joint draws take at most {_MOST_JOINT:,} points, not {len(points):,}. predict takes any."
            )
        at = self._process.predict(self._search.tensor(points))
        drawn = _array(self._process.draw(at, self._search.tensor(rng.standard_normal((draws, len(points))))))[None]
        own, dims = drawn[..., :count], ("chain", "draw", "id")
        log_likelihood = stats.norm.logpdf(_array(self._process.y), own, self._noise) + self._warp.log_slope(
            self.data.values
        )
        inputs = pd.DataFrame(self.space.decode(self.data.points))
        groups: dict[str, dict[str, Any]] = {
            "posterior": {"f": (dims, self._natural(own))},
            "posterior_predictive": {VALUE: (dims, self._natural(rng.normal(own, self._noise)))},
            "log_likelihood": {VALUE: (dims, log_likelihood)},
            "observed_data": {VALUE: ("id", self.values)},
            "constant_data": {name: ("id", column.to_numpy()) for name, column in inputs.items()},
        }
        if others is not None:
            groups["predictions"] = {"f": (("chain", "draw", "point"), self._natural(drawn[..., count:]))}
        datasets = {name: xr.Dataset(variables) for name, variables in groups.items()}
        for dataset in datasets.values():
            dataset.coords.update({d: self.data.ids if d == "id" else np.arange(n) for d, n in dataset.sizes.items()})
        return xr.DataTree.from_dict(datasets)

    @property
    def _noise(self) -> float:
        """The standard deviation on the warped scale."""
        return float(self._process.prior.likelihood.noise.sqrt())

    def _natural(self, warped: Array) -> Array:
        return self._flip * self._warp.invert(warped)

    def _interval(self, mean: Array, sd: Array, ci_prob: float) -> pd.DataFrame:
        reach = self._flip * stats.norm.ppf((1 + ci_prob) / 2) * sd
        return pd.DataFrame(
            {"median": self._natural(mean), "lower": self._natural(mean - reach), "upper": self._natural(mean + reach)}
        )


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def _blocks(points: Array) -> list[Array]:
    return np.array_split(points, max(1, -(-len(points) // _AT_ONCE)))
