"""A search over preprocessing, model and settings together, for tables."""

import warnings
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectPercentile, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from bayesband.optimize.space import Choice, Float, Int
from bayesband.optimize.tuning import BayesSearchCV

type Kind = Literal["classification", "regression"]

_MOST_KERNEL_ROWS = 10_000
"""Past this, one support vector machine could take the whole budget."""


def pipeline_space(kind: Kind, rows: int, seed: int = 0) -> tuple[Pipeline, dict[str, Any], list[dict[str, Any]]]:
    """A pipeline, the space of its steps and their settings, and each model with its usual settings."""
    classify, svm = kind == "classification", "model__" if kind == "classification" else "model__regressor__"
    linear = LogisticRegression(max_iter=300) if classify else Ridge()
    kernel = SVC() if classify else TransformedTargetRegressor(SVR(), transformer=StandardScaler())
    near = KNeighborsClassifier() if classify else KNeighborsRegressor()
    trees = (ExtraTreesClassifier if classify else ExtraTreesRegressor)(random_state=seed)
    boosted = (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(random_state=seed)
    settings: list[tuple[Any, dict[str, tuple[Any, Any]]]] = [
        (linear, {"model__C" if classify else "model__alpha": (Float(1e-3, 1e3, log=True), 1.0)}),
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
    if rows <= _MOST_KERNEL_ROWS:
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
    columns = ColumnTransformer(
        [
            ("numbers", SimpleImputer(strategy="median", add_indicator=True), _numeric_columns),
            ("labels", OneHotEncoder(handle_unknown="ignore", max_categories=30, sparse_output=False), _other_columns),
        ]
    )
    return (
        Pipeline([("columns", columns), ("scale", "passthrough"), ("reduce", "passthrough"), ("model", linear)]),
        space,
        usual,
    )


def _numeric_columns(table: Any) -> Any:
    return (
        make_column_selector(dtype_include="number")(table)
        if isinstance(table, pd.DataFrame)
        else list(range(np.shape(table)[1]))
    )


def _other_columns(table: Any) -> Any:
    return make_column_selector(dtype_exclude="number")(table) if isinstance(table, pd.DataFrame) else []


class PipelineSearchCV(BaseEstimator):
    """Picks a scaler, a reduction of the features, a model and their settings, by cross-validation.

    Missing numbers are imputed, and a DataFrame's other columns are one-hot encoded. Each model is first tried with its
    usual settings. A fit that fails is recorded in `cv_results_`, and the search goes on.

    Parameters
    ----------
    kind
        "classification" or "regression".
    time_budget
        Seconds after which no further candidate is started. The final refit comes on top.
    n_iter
        The most candidates to try.
    scoring, cv, n_jobs, random_state
        As for `BayesSearchCV`. A number of folds shuffles the rows.

    Attributes
    ----------
    search_
        The fitted `BayesSearchCV`, whose `best_estimator_`, `best_params_`, `best_score_` and `cv_results_` are
        also here.
    """

    def __init__(
        self,
        kind: Kind = "classification",
        *,
        time_budget: float | None = 60,
        n_iter: int = 1000,
        scoring: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.kind, self.time_budget, self.n_iter, self.scoring = kind, time_budget, n_iter, scoring
        self.cv, self.n_jobs, self.random_state = cv, n_jobs, random_state

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        if self.kind not in ("classification", "regression"):
            raise ValueError(f'kind must be "classification" or "regression", not {self.kind!r}.')
        if self.kind == "classification" and type_of_target(y, "y", raise_unknown=True) == "continuous":
            raise ValueError('The target is continuous. Use PipelineSearchCV("regression").')
        seed, cv = int(check_random_state(self.random_state).randint(2**31)), self.cv
        if isinstance(cv, int):
            cv = (StratifiedKFold if self.kind == "classification" else KFold)(cv, shuffle=True, random_state=seed)
        pipeline, space, usual = pipeline_space(self.kind, len(y), seed)
        options = {name: getattr(self, name) for name in ("time_budget", "n_iter", "scoring", "n_jobs")}
        search = BayesSearchCV(pipeline, space, first=usual, cv=cv, random_state=seed, **options)
        with warnings.catch_warnings():
            # Poor candidates are the search's own doing, and their scores say so.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", RuntimeWarning)
            warnings.filterwarnings("ignore", "Features .* are constant")
            self.search_ = search.fit(X, y, **params)
        for name in (
            "best_estimator_",
            "best_params_",
            "best_score_",
            "cv_results_",
            "classes_",
            "n_features_in_",
            "feature_names_in_",
        ):
            if hasattr(search, name):
                setattr(self, name, getattr(search, name))
        return self

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.search_.predict(X)

    @available_if(
        lambda self: (
            hasattr(self.search_, "predict_proba") if hasattr(self, "search_") else self.kind == "classification"
        )
    )
    def predict_proba(self, X: Any) -> Any:
        """Unless the chosen model is a support vector machine. A `scoring` that needs probabilities rules that out."""
        check_is_fitted(self)
        return self.search_.predict_proba(X)

    def score(self, X: Any, y: Any) -> float:
        check_is_fitted(self)
        return self.search_.score(X, y)

    def __sklearn_tags__(self) -> Any:
        tags = (LogisticRegression() if self.kind == "classification" else SVR()).__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse, tags.array_api_support = True, False, False
        return tags
