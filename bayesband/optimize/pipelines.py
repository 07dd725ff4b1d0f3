"""A search over preprocessing, model and settings together, for tables."""

import time
import warnings
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectPercentile, f_classif, f_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils import check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bayesband.errors import warn
from bayesband.optimize.columns import Columns
from bayesband.optimize.space import Choice, Float, Int
from bayesband.optimize.tuning import BayesSearchCV

type Kind = Literal["classification", "regression"]

_COPIED = (
    "best_estimator_",
    "best_params_",
    "best_score_",
    "cv_results_",
    "classes_",
    "n_features_in_",
    "feature_names_in_",
)
_MOST_KERNEL_ROWS, _KERNEL_ROWS_IN_A_SECOND = 10_000, 1000
"""A support vector machine's time grows with the square of the rows. Past these, one could take the whole budget."""


def pipeline_space(kind: Kind, kernels: bool, seed: int) -> tuple[Pipeline, dict[str, Any], list[dict[str, Any]]]:
    """A pipeline, the space of its steps and their settings, and each model with its usual settings."""
    classify, svm = kind == "classification", "model__" if kind == "classification" else "model__regressor__"
    linear = LogisticRegression(max_iter=300) if classify else Ridge()
    kernel = (
        SVC(max_iter=10**6)
        if classify
        else TransformedTargetRegressor(SVR(max_iter=10**6), transformer=StandardScaler())
    )
    near = KNeighborsClassifier() if classify else KNeighborsRegressor()
    trees = (ExtraTreesClassifier if classify else ExtraTreesRegressor)(random_state=seed)
    boosted = (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(random_state=seed)
    settings: list[tuple[Any, dict[str, tuple[Any, Any]]]] = [
        (linear, {"model__alpha": (Float(1e-3, 1e3, log=True), 1.0)}),
        (
            near,
            {
                "model__n_neighbors": (Int(1, 50, log=True), 5),
                "model__weights": (Choice(["uniform", "distance"]), "uniform"),
            },
        ),
        (trees, {"model__max_features": (Float(0.05, 1), 0.3), "model__min_samples_leaf": (Int(1, 20, log=True), 1)}),
        (
            boosted,
            {
                "model__learning_rate": (Float(0.02, 0.5, log=True), 0.1),
                "model__max_leaf_nodes": (Int(2, 64, log=True), 16),
            },
        ),
    ]
    if kernels:
        settings.insert(
            1, (kernel, {f"{svm}C": (Float(0.03, 1e3, log=True), 1.0), f"{svm}gamma": (Float(1e-4, 3, log=True), 0.02)})
        )
    scalers = [StandardScaler(), MinMaxScaler(), PowerTransformer()]
    components, selection = PCA(svd_solver="full"), SelectPercentile(f_classif if classify else f_regression)
    space: dict[str, Any] = {
        "model": Choice([model for model, _ in settings]),
        "scale": Choice(scalers, when={"model": [model for model, _ in settings if model not in (trees, boosted)]}),
        "reduce": Choice(["passthrough", components, selection]),
        "reduce__n_components": Float(0.7, 0.999, when={"reduce": components}),
        "reduce__percentile": Int(20, 95, when={"reduce": selection}),
    }
    space |= {
        name: dimension.only_when({"model": model}) for model, own in settings for name, (dimension, _) in own.items()
    }
    usual = [
        {"model": model, "scale": scalers[0], "reduce": "passthrough"}
        | {name: value for name, (_, value) in own.items()}
        for model, own in settings
    ]
    steps = [("columns", Columns()), ("scale", "passthrough"), ("reduce", "passthrough"), ("model", linear)]
    return Pipeline(steps), space, usual


def contenders(results: dict[str, Any], folds: int) -> list[dict[str, Any]]:
    """Each model's best candidate, best first, unless it trails the very best by over two standard errors.

    Folds share training rows, so the errors have Nadeau and Bengio's correction.
    """
    scores = np.array([results[f"split{fold}_test_score"] for fold in range(folds)]).T
    ranked, best = np.argsort(results["rank_test_score"], kind="stable"), dict[str, int]()
    for position in ranked:
        best.setdefault(_name(results["params"][position]), position)
    gaps = scores[ranked[0]] - scores[list(best.values())]
    errors = gaps.std(1) * np.sqrt(2 * folds - 1) / max(folds - 1, 1)
    return [results["params"][i] for i, near in zip(best.values(), gaps.mean(1) <= 2 * errors, strict=True) if near]


def _name(params: dict[str, Any]) -> str:
    return type(getattr(params["model"], "regressor", params["model"])).__name__


class PipelineSearchCV(BaseEstimator):
    """Picks a scaler, a reduction of the features, a model and their settings, by cross-validation.

    Missing numbers are imputed, dates count as numbers, and other columns are one-hot encoded. Each model is first
    tried with its usual settings. A fit that fails is recorded in `cv_results_`, and the search goes on.

    Parameters
    ----------
    kind
        "classification" or "regression".
    time_budget
        Seconds after which no further candidate is started. The final fits come on top.
    n_iter
        The most candidates to try.
    ensemble
        Whether to average the best pipeline with the best of each other model that the folds cannot tell from it.
    scoring, cv, n_jobs, random_state
        As for `BayesSearchCV`. There is one scorer. A number of folds shuffles the rows, and is lowered to the size of
        the smallest class.

    Attributes
    ----------
    search_
        The fitted `BayesSearchCV`, whose `best_estimator_`, `best_params_`, `best_score_` and `cv_results_` are
        also here.
    predictor_
        What predicts: a voting estimator of the chosen pipelines, by their models' names.
    """

    def __init__(
        self,
        kind: Kind = "classification",
        *,
        time_budget: float | None = 60,
        n_iter: int = 1000,
        ensemble: bool = True,
        scoring: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.kind, self.time_budget, self.n_iter, self.scoring = kind, time_budget, n_iter, scoring
        self.ensemble, self.cv, self.n_jobs, self.random_state = ensemble, cv, n_jobs, random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        started, y = time.monotonic(), self._checked_target(y)
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError("A pipeline search takes one scorer.")
        seed = int(check_random_state(self.random_state).randint(2**31))
        folds = self._folds(X, y, groups, seed)
        pipeline, space, usual = pipeline_space(self.kind, self._affords_kernels(len(y)), seed)
        options = {"scoring": self.scoring, "cv": folds, "n_jobs": self.n_jobs}
        with warnings.catch_warnings():
            # Poor candidates are the search's own doing, and their scores say so.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", RuntimeWarning)
            warnings.filterwarnings("ignore", "Features .* are constant")
            # A fault in the data or the scorer shows here as itself, and not as many failed candidates.
            plainest = clone(pipeline).set_params(scale=StandardScaler())
            if not np.isfinite(cross_val_score(plainest, X, y, error_score="raise", **options)).all():
                raise ValueError(
                    f"The score {self.scoring or ''} is undefined on some fold. Use another scoring or cv."
                )
            left = self.time_budget and max(self.time_budget - (time.monotonic() - started), 1e-9)
            search = BayesSearchCV(
                pipeline, space, n_iter=self.n_iter, time_budget=left, first=usual, random_state=seed, **options
            )
            self.search_ = search.fit(X, y)
            self.predictor_ = self._voting(pipeline, folds, len(y)).fit(X, y)
        if len(search.cv_results_["params"]) < min(len(usual), self.n_iter):
            warn("The time budget ran out before every kind of model had been tried.")
        for name in _COPIED:
            if hasattr(search, name):
                setattr(self, name, getattr(search, name))
        return self

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.predictor_.predict(X)

    @available_if(lambda self: self.kind == "classification")
    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.predictor_.predict_proba(X)

    def score(self, X: Any, y: Any) -> float:
        check_is_fitted(self)
        return check_scoring(self.predictor_, self.scoring)(self.predictor_, X, y)

    def __sklearn_tags__(self) -> Any:
        tags = (LogisticRegression() if self.kind == "classification" else SVR()).__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse, tags.array_api_support = True, False, False
        return tags

    def _voting(self, pipeline: Pipeline, folds: list[Any], rows: int) -> Any:
        chosen = contenders(self.search_.cv_results_, len(folds))[: None if self.ensemble else 1]
        members = {_name(params): clone(pipeline).set_params(**clone(params, safe=False)) for params in chosen}
        if self.kind == "regression":
            return VotingRegressor(list(members.items()), n_jobs=self.n_jobs)
        # To calibrate the very model that predicts, each row must be held out once.
        once = np.array_equal(np.sort(np.concatenate([test for _, test in folds])), np.arange(rows))
        for name, member in members.items():
            if not hasattr(member, "predict_proba"):
                members[name] = CalibratedClassifierCV(member, method="temperature", cv=folds, ensemble=not once)
        return VotingClassifier(list(members.items()), voting="soft", n_jobs=self.n_jobs)

    def _checked_target(self, y: Any) -> Any:
        if self.kind not in ("classification", "regression"):
            raise ValueError(f'kind must be "classification" or "regression", not {self.kind!r}.')
        y = column_or_1d(y)
        if missing := int(pd.isna(y).sum()):
            raise ValueError(f"The target is missing in {missing:,} rows. Leave those out.")
        if self.kind == "regression":
            return check_array(y, ensure_2d=False, dtype=float, input_name="y")
        if type_of_target(y, "y", raise_unknown=True) == "continuous":
            raise ValueError('The target is continuous. Use PipelineSearchCV("regression").')
        return y

    def _folds(self, X: Any, y: Any, groups: Any, seed: int) -> list[Any]:
        cv = 5 if self.cv is None else self.cv
        if isinstance(cv, int) and self.kind == "classification":
            labels, counts = np.unique(y, return_counts=True)
            if counts.min() < 2:
                raise ValueError(
                    f"The class {labels.tolist()[counts.argmin()]!r} has one row, too few to cross-validate."
                )
            cv = StratifiedKFold(min(cv, counts.min()), shuffle=True, random_state=seed)
        elif isinstance(cv, int):
            cv = KFold(cv, shuffle=True, random_state=seed)
        if groups is not None and isinstance(self.cv, int | None):
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
        return list(cv.split(X, y, groups) if hasattr(cv, "split") else cv)

    def _affords_kernels(self, rows: int) -> bool:
        """A support vector machine has no probabilities for a scorer, either."""
        most = min(_MOST_KERNEL_ROWS, _KERNEL_ROWS_IN_A_SECOND * (self.time_budget or np.inf) ** 0.5)
        return rows <= most and getattr(get_scorer(self.scoring), "_response_method", None) != "predict_proba"
