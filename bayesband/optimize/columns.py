"""The first step of a searched pipeline: any table becomes a matrix of numbers."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import validate_data

from bayesband.arrays import Array

_MOST_LABELS = 30
_EPOCH = pd.Timestamp(0, tz="UTC")


class Columns(TransformerMixin, BaseEstimator):
    """Numbers, dates and durations are imputed, and all else is one-hot encoded. Fitting settles which is which."""

    def fit(self, X: Any, y: Any = None) -> Self:
        table = self._table(X, reset=True).infer_objects()
        self.kinds_ = np.array(
            [dtype.kind if dtype.kind in "mM" else "f" if dtype.kind in "iuf" else "O" for dtype in table.dtypes]
        )
        numbers, labels = self._split(table)
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        encoder = OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_LABELS, sparse_output=False)
        self.steps_ = [step.fit(part) if part.size else None for step, part in ((imputer, numbers), (encoder, labels))]
        return self

    def transform(self, X: Any) -> Array:
        parts = zip(self.steps_, self._split(self._table(X, reset=False)), strict=True)
        return np.hstack([step.transform(part) for step, part in parts if step])

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        frame = isinstance(X, pd.DataFrame) or hasattr(X, "to_pandas")
        checked = validate_data(self, X, reset=reset, skip_check_array=frame, dtype=None, ensure_all_finite=False)
        return checked.to_pandas() if hasattr(checked, "to_pandas") else pd.DataFrame(checked)

    def _split(self, table: pd.DataFrame) -> tuple[Array, Array]:
        numbers = [table.iloc[:, self.kinds_ == "f"].astype(float).to_numpy()]
        for position in np.flatnonzero(np.isin(self.kinds_, ["m", "M"])):
            column = table.iloc[:, position]
            spans = (
                pd.to_timedelta(column) if self.kinds_[position] == "m" else pd.to_datetime(column, utc=True) - _EPOCH
            )
            numbers.append(spans.dt.total_seconds().to_numpy()[:, None])
        labels = table.iloc[:, self.kinds_ == "O"].astype(object)
        return np.hstack(numbers), labels.where(labels.notna(), "").to_numpy().astype(str)
