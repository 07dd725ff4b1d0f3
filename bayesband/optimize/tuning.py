"""A scikit-learn search over an estimator's settings, by an `Optimizer`."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import joblib
import numpy as np
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import RandomizedSearchCV
from sklearn.model_selection._search import _yield_masked_array_for_each_param
from sklearn.utils import check_random_state, get_tags
from sklearn.utils._param_validation import Interval, StrOptions

from bayesband.errors import ExhaustedError
from bayesband.optimize.distributions import Settings
from bayesband.optimize.methods.choice import METHODS
from bayesband.optimize.optimizer import Optimizer

_HOPELESS = 20


class BayesSearchCV(RandomizedSearchCV):
    """`RandomizedSearchCV`, but each candidate is chosen from the scores so far. All meet the same splits.

    Parameters
    ----------
    param_distributions
        As for `RandomizedSearchCV`. A value may also be a `Float`, `Int` or `Choice`.
    n_iter
        The most candidates to try. None is tried twice.
    method
        As for `Optimizer`. "auto" takes "forest" for a list of dicts or conditional inputs, and otherwise "gp".
    time_budget
        Seconds after which no further candidate is started. The final refit comes on top.
    first
        Settings to try before any others, such as the defaults, inside the space or not. They count towards `n_iter`.

    The others are as for `RandomizedSearchCV`. With several scorers, the one that `refit` names leads the search, or
    else the first. A candidate whose every fit fails comes last in `cv_results_`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = RandomizedSearchCV._parameter_constraints | {
        "method": [StrOptions({"auto", *METHODS})],
        "time_budget": [Interval(Real, 0, None, closed="right"), None],
        "first": [list, None],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        n_iter: int = 30,
        method: str = "auto",
        time_budget: float | None = None,
        first: list[dict[str, Any]] | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.method, self.time_budget, self.first = method, time_budget, first
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]]) -> None:
        deadline, rng = time.monotonic() + (self.time_budget or math.inf), check_random_state(self.random_state)
        settings, cv = Settings(self.param_distributions, rng), _SameSplits(self._checked_cv_orig)
        conditional = any(dimension.when for dimension in settings.space.values())
        method = self.method if self.method != "auto" else "forest" if conditional else "gp"
        options = {"direction": "maximize", "noise": 0, "budget": self.n_iter, "random_seed": rng.randint(2**31)}
        optimizer, evaluate = Optimizer(settings.space, method=method, **options), _Evaluation(evaluate_candidates, cv)
        together = math.ceil(joblib.effective_n_jobs(self.n_jobs) / self.n_splits_)
        waiting = list({str(given): given for given in self.first or ()}.values())
        while evaluate.count < self.n_iter and (evaluate.count == 0 or time.monotonic() < deadline):
            if evaluate.count >= _HOPELESS and not evaluate.has_score:
                break
            if waiting:
                [score] = evaluate([given := waiting.pop(0)], self.refit)
                if (point := settings.locate(given)) is not None:
                    optimizer.observe(point, score)
            elif suggestions := list(_ask(optimizer, min(together, self.n_iter - evaluate.count))):
                scores = evaluate([settings(suggestion.params) for suggestion in suggestions], self.refit)
                for suggestion, score in zip(suggestions, scores, strict=True):
                    optimizer.tell(suggestion, score)
            else:
                break
        evaluate.finish(self.error_score)


def _ask(optimizer: Optimizer, count: int) -> Iterator[Any]:
    try:
        for _ in range(count):
            yield optimizer.ask()
    except ExhaustedError:
        return


class _SameSplits:
    """A splitter that shuffles would otherwise give each candidate other folds."""

    def __init__(self, cv: Any) -> None:
        self._cv, self._splits = cv, list[Any]()

    def split(self, *data: Any, **options: Any) -> list[Any]:
        self._splits = self._splits or list(self._cv.split(*data, **options))
        return self._splits


class _Evaluation:
    """scikit-learn raises an error when every fit of one call fails, and records none of them. This records them."""

    def __init__(self, evaluate: Callable[..., dict[str, Any]], cv: _SameSplits) -> None:
        self._evaluate, self._cv = evaluate, cv
        self.results: dict[str, Any] = {}
        self.has_score = self._has_warned = False
        self.count, self._failed, self._error = 0, list[dict[str, Any]](), ValueError()

    def __call__(self, candidates: list[dict[str, Any]], refit: Any) -> list[float]:
        self.count += len(candidates)
        try:
            with warnings.catch_warnings():
                if self._has_warned:
                    warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite|Scoring failed")
                    warnings.simplefilter("ignore", FitFailedWarning)
                self.results = self._evaluate(candidates, self._cv)
        except ValueError as error:
            if not str(error).startswith("\nAll the "):
                raise
            self._failed, self._error = self._failed + candidates, error
            return [np.nan] * len(candidates)
        means = [name for name in self.results if name.startswith("mean_test_")]
        scores = self.results[f"mean_test_{refit}" if f"mean_test_{refit}" in means else means[0]]
        self.has_score, self._has_warned = np.isfinite(scores).any(), not np.isfinite(scores).all()
        return scores[-len(candidates) :].tolist()

    def finish(self, error_score: Any) -> None:
        """Adds the failed candidates to the results, in place. They rank last."""
        results, failed = self.results, self._failed
        if not results:
            raise ValueError(f"Every fit failed for all {self.count} candidates. For the last:{self._error}")
        if not failed:
            return
        message = f"Every fit failed for {len(failed)} of the {self.count} candidates. For the last:{self._error}"
        warnings.warn(message, FitFailedWarning, stacklevel=2)
        known, results["params"] = len(results["params"]), results["params"] + failed
        for name in [name for name in results if name != "params" and not name.startswith("param_")]:
            scores = name.startswith(("split", "mean_test_", "mean_train_"))
            filling = known + 1 if name.startswith("rank_") else error_score if scores else np.nan
            results[name] = np.append(results[name], np.full(len(failed), filling, results[name].dtype))
        results |= dict(_yield_masked_array_for_each_param(results["params"]))
