import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import datasets
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, RandomizedSearchCV, ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesband as bb
from bayesband.optimize.pipelines import contenders

X, Y = datasets.load_iris(return_X_y=True)


class Bowl(BaseEstimator):
    def __init__(self, a=0.0, b=1.0, kind="plain"):
        self.a, self.b, self.kind = a, b, kind

    def fit(self, X, y):
        if self.kind == "broken":
            raise RuntimeError("It broke.")
        return self

    def score(self, X, y):
        return -((self.a - 0.7) ** 2) - (np.log10(self.b) + 1) ** 2


@parametrize_with_checks(
    [
        bb.BayesSearchCV(
            LogisticRegression(),
            {"alpha": bb.Float(0.1, 10, log=True)},
            n_iter=2,
            cv=2,
            error_score="raise",
            random_state=0,
        ),
        bb.BayesSearchCV(
            Ridge(),
            [{"alpha": [0.1, 1]}, {"alpha": bb.Float(1, 2)}],
            n_iter=2,
            cv=2,
            error_score="raise",
            random_state=0,
        ),
    ],
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["auto", "forest"])
def test_it_beats_randomized_search_at_an_equal_count(method):
    distributions, options = {"a": stats.norm(0, 2), "b": stats.loguniform(1e-4, 100)}, {"n_iter": 40, "cv": 2}
    ours = [
        bb.BayesSearchCV(Bowl(), distributions, method=method, random_state=s, **options).fit(X, Y) for s in range(3)
    ]
    random = [RandomizedSearchCV(Bowl(), distributions, random_state=s, **options).fit(X, Y) for s in range(20)]
    assert min(search.best_score_ for search in ours) > np.quantile([search.best_score_ for search in random], 0.7)
    assert ours[0].cv_results_.keys() == random[0].cv_results_.keys()


def test_every_kind_of_distribution_keeps_to_its_values():
    class Draws:
        def rvs(self, random_state):
            return random_state.choice([0.5, 2.0])

    grids = [
        {"a": stats.randint(3, 6), "b": Draws(), "kind": ["one"]},
        {"a": stats.poisson(1e4), "b": np.array([10, 0.1, 1]), "kind": ("two",)},
        {"kind": ["three", "four"], "a": bb.Int(-2, -1, when={"kind": "four"})},
    ]
    tried = pd.DataFrame(
        bb.BayesSearchCV(Bowl(), grids, n_iter=40, cv=2, random_state=0).fit(X, Y).cv_results_["params"]
    )
    by_kind = dict(list(tried.groupby("kind")))
    assert set(by_kind["one"].a) <= {3, 4, 5}
    assert (set(by_kind["one"].b) | set(by_kind["two"].b)) <= {0.5, 2, 10, 0.1, 1}
    assert by_kind["two"].a.between(9500, 10_500).all()
    assert (by_kind["three"].a.isna().all(), set(by_kind["four"].a) <= {-2, -1}) == (True, True)
    assert not tried.duplicated().any()


def test_a_small_grid_ends_early_and_meets_the_same_shuffled_folds():
    search = bb.BayesSearchCV(SVC(C=0.05), {"cache_size": [100, 200, 300]}, cv=KFold(3, shuffle=True), n_jobs=2).fit(
        X, Y
    )
    assert len(search.cv_results_["params"]) == 3
    assert np.ptp(search.cv_results_["split0_test_score"]) == 0


def test_a_failing_fit_is_recorded_and_the_search_goes_on():
    distributions = {"kind": ["broken", "plain"], "a": stats.uniform()}
    search = bb.BayesSearchCV(
        Bowl(), distributions, n_iter=15, cv=2, first=[{"kind": "broken", "a": 0.5}], random_state=0
    )
    with pytest.warns(FitFailedWarning, match="It broke"):
        table = pd.DataFrame(search.fit(X, Y).cv_results_)
    assert len(table) == 15
    assert (table.mean_test_score.isna() == (table.param_kind == "broken")).all()
    assert 0 < table.mean_test_score.isna().sum() < 7
    assert table.params[table.rank_test_score.idxmin()] == search.best_params_ == table.params[search.best_index_]
    with pytest.raises(ValueError, match="It broke"):
        bb.BayesSearchCV(Bowl(kind="broken"), {"a": stats.uniform()}, n_iter=1000, cv=2).fit(X, Y)
    with pytest.raises(RuntimeError, match="It broke"):
        search.set_params(error_score="raise").fit(X, Y)


def test_groups_several_scorers_and_steps_to_choose_from():
    pipeline = Pipeline([("model", SVC())])
    grids = [
        {"model": [SVC()], "model__C": bb.Float(1e-3, 10, log=True)},
        {"model": [LogisticRegression(max_iter=500)]},
    ]
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "cv": GroupKFold(3), "n_iter": 8}
    search = bb.BayesSearchCV(pipeline, grids, random_state=0, **options).fit(X, Y, groups=np.arange(150) % 3)
    scores = cross_val_score(
        search.best_estimator_, X, Y, groups=np.arange(150) % 3, cv=GroupKFold(3), scoring="f1_macro"
    )
    assert search.best_score_ == pytest.approx(scores.mean())


def test_no_candidate_starts_after_the_time_budget():
    search = bb.BayesSearchCV(Bowl(), {"a": stats.uniform()}, n_iter=10**6, time_budget=1e-9, cv=2).fit(X, Y)
    assert len(search.cv_results_["params"]) == 1


def test_a_pipeline_is_found_for_an_untidy_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"size": rng.normal(1e4, 1e3, 240), "colour": rng.choice(["red", "blue", None], 240), "noise": rng.random(240)}
    )
    labels = np.where((table["size"] > 1e4) ^ (table.colour == "red"), "yes", "no")
    table.loc[::7, "noise"] = np.nan
    search = bb.PipelineSearchCV(n_iter=8, cv=3, random_state=0).fit(table[:160], labels[:160])
    assert search.score(table[160:], labels[160:]) > 0.88
    assert set(search.predict(table[160:].assign(colour="green"))) <= set(search.classes_) == {"yes", "no"}
    assert len({type(params["model"]) for params in search.cv_results_["params"][:5]}) == 5


def test_a_pipeline_is_found_for_regression():
    x, y = datasets.make_friedman1(200, random_state=0)
    search = bb.PipelineSearchCV("regression", n_iter=7, cv=3, random_state=0).fit(x, 1e6 * y)
    assert search.best_score_ > cross_val_score(Ridge(), x, y, cv=3).mean()
    assert not hasattr(search, "predict_proba")
    with pytest.raises(ValueError, match=r'PipelineSearchCV\("regression"\)'):
        bb.PipelineSearchCV().fit(x, y)


def test_first_settings_are_tried_as_given_also_after_cloning():
    svm = SVC()
    grids = [{"model": [svm], "model__C": stats.loguniform(10, 100)}, {"model": [LogisticRegression(), svm]}]
    first = [{"model": svm, "model__C": 1.0}, {"model": svm, "model__C": 20.0}, {"model": svm, "model__gamma": "auto"}]
    search = clone(bb.BayesSearchCV(Pipeline([("model", svm)]), grids, first=first * 2, n_iter=4, cv=2)).fit(X, Y)
    tried = [str(params) for params in search.cv_results_["params"]]
    assert (tried[:3], len(set(tried))) == ([str(params) for params in first], 4)


@pytest.mark.parametrize(
    ("distribution", "values"),
    [
        (stats.geom(0.9), {1, 2, 3, 4}),
        (stats.rv_discrete(values=([0.1, 2.5], [0.2, 0.8])), {0.1, 2.5}),
        (stats.uniform(1, 0), {1}),
    ],
)
def test_a_distribution_with_few_values_repeats_none(distribution, values):
    tried = bb.BayesSearchCV(Bowl(), {"a": distribution}, cv=2).fit(X, Y).cv_results_["param_a"].tolist()
    assert len(tried) == len(set(tried))
    assert values <= set(tried) <= values | {5}


SIGNAL = np.random.default_rng(0).normal(size=120)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({1: SIGNAL, 0: pd.Categorical([0, 1] * 60)}),
        pd.DataFrame({"x": SIGNAL, "empty": np.nan, "mixed": [1, "a", None] * 40}).astype(object),
        pd.DataFrame(
            {"day": pd.Timestamp("2020") + pd.to_timedelta(SIGNAL, "D"), "label": pd.array(["a", None] * 60, "string")}
        ),
        pd.DataFrame({"wait": pd.to_timedelta(SIGNAL, "h"), "flag": [True, False] * 60}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_columns_of_every_kind_keep_their_signal(table):
    search = bb.PipelineSearchCV(n_iter=1, random_state=0).fit(table, pd.DataFrame({"y": SIGNAL > 0}))
    assert search.best_score_ > 0.9
    row = table[:1].copy()
    row.isetitem(table.shape[1] - 1, [np.nan])
    assert search.predict(row) == (SIGNAL[0] > 0)


def test_each_models_best_candidate_is_averaged_unless_it_is_clearly_worse():
    # Gaps of 0.1 +- 0.06 on five folds have a corrected error of 0.045, and gaps of 0.05 +- 0.06 too.
    wobble = 0.06 * np.array([1, -1, 1, -1, 0]) * 1.25**0.5
    scores = 0.9 - np.array([0.1 + wobble, 0 * wobble, 0.05 + wobble, 0.01 + wobble, np.nan * wobble])
    models = [Ridge(), SVC(C=1), KNeighborsClassifier(), SVC(C=2), Pipeline([])]
    results = {f"split{fold}_test_score": scores[:, fold] for fold in range(5)}
    results |= {"params": [{"model": model} for model in models], "rank_test_score": [4, 1, 3, 2, 5]}
    assert [params["model"] for params in contenders(results, 5)] == models[1:3]


def test_the_ensemble_predicts_its_members_mean_or_else_is_the_best_pipeline():
    x, y = datasets.load_diabetes(return_X_y=True)
    search = bb.PipelineSearchCV("regression", n_iter=4, random_state=0).fit(x[:200], y[:200])
    members = [member.predict(x[200:]) for member in search.predictor_.estimators_]
    assert len(members) > 1
    assert search.predict(x[200:]) == pytest.approx(np.mean(members, axis=0))
    search.set_params(ensemble=False).fit(x[:200], y[:200])
    assert search.predict(x[200:]) == pytest.approx(search.best_estimator_.predict(x[200:]))


def test_probabilities_come_from_a_support_vector_machine_too():
    x, y = datasets.make_circles(200, noise=0.15, factor=0.5, random_state=0)
    search = bb.PipelineSearchCV(scoring="roc_auc", n_iter=2, random_state=0).fit(x, y)
    assert isinstance(search.best_params_["model"], SVC)
    assert roc_auc_score(y, search.predict_proba(x)[:, 1]) == pytest.approx(search.score(x, y))
    shuffled = search.set_params(cv=ShuffleSplit(3, test_size=0.3, random_state=0)).fit(x, y)
    assert roc_auc_score(y, shuffled.predict_proba(x)[:, 1]) > 0.6
    tried = bb.PipelineSearchCV(scoring="neg_log_loss", n_iter=2, random_state=0).fit(x, y).cv_results_
    assert np.isfinite(tried["mean_test_score"]).all()


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({"scoring": "f1"}, SIGNAL[:, None], np.where(SIGNAL > 0, "a", "b"), "pos_label=1 is not a valid label"),
        ({}, SIGNAL[:, None], np.arange(120) == 0, "class True has one row"),
        ({}, SIGNAL[:, None], ["a", "b", None] * 40, "missing in 40 rows"),
        ({}, SIGNAL, SIGNAL > 0, "Expected 2D array"),
        ({}, np.where(SIGNAL > 1, np.inf, 0)[:, None], SIGNAL > 0, "infinity"),
        ({"kind": "regression"}, SIGNAL[:, None], ["a", "b"] * 60, "could not convert"),
        ({"scoring": ["f1", "accuracy"]}, SIGNAL[:, None], SIGNAL > 0, "one scorer"),
    ],
)
def test_a_pipeline_search_names_what_is_wrong(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        bb.PipelineSearchCV(**options).fit(x, y)
