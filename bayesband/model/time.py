"""The time column, whose labels carry on past the declared ones."""

from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.errors import listing
from bayesband.model.columns import Column

_LAST_POSITION = 10**9
_LAST_CALENDAR_POSITION = 10**6


class TimeColumn(Column):
    """Evenly spaced whole numbers, dates and periods go on at their spacing. Other labels do not go on."""

    @cached_property
    def limits(self) -> tuple[float, float]:
        return 0, len(self.index) - 1 if self._axis is None else _LAST_POSITION

    def labels(self, positions: Array) -> pd.Index:
        return super().labels(positions) if self._axis is None else self._axis.labels(positions).rename(self.name)

    def parse_one(self, value: Any) -> Any:
        if type(value) is int and 0 <= (position := self._position(value)) <= _LAST_POSITION:
            return int(position)
        return super().parse_one(value)

    @cached_property
    def _axis(self) -> _Counted | _Calendar | None:
        index = self.index
        if isinstance(index[0], date):
            return _Calendar.through(index)
        if isinstance(index, pd.PeriodIndex):
            steps = np.unique(np.diff(index.asi8))
        elif index.dtype.kind in "iuf" and not (index % 1).any():
            steps = np.unique(np.diff(index))
        else:
            return None
        return _Counted(index[0], int(steps.max(initial=1))) if len(steps) < 2 and (steps > 0).all() else None

    def _position(self, label: Any) -> float:
        if label in self.positions or self._axis is None:
            return super()._position(label)
        try:
            return self._axis.position(label)
        except TypeError, ValueError:
            return np.nan

    def _explain(self, cell: Any, number: float) -> str:
        if pd.isna(cell) is True:
            return super()._explain(cell, number)
        if self._axis is None:
            return f"{cell} is not one of the times {listing(self.index.astype(str))}. Uneven labels do not carry on"
        return f"{cell} is not one of the times {listing(self.labels(np.arange(3)).astype(str))}, and so on"


@dataclass(frozen=True)
class _Counted:
    first: Any
    """A number or a period."""
    step: int

    def labels(self, positions: Array) -> pd.Index:
        if isinstance(self.first, pd.Period):
            return pd.PeriodIndex.from_ordinals(self.first.ordinal + self.step * positions, freq=self.first.freq)
        return pd.Index(self.first + self.step * positions)

    def position(self, label: Any) -> float:
        if isinstance(self.first, pd.Period) and isinstance(label, str | date | pd.Period):
            distance = pd.Period(label, self.first.freq).ordinal - self.first.ordinal
        else:
            distance = label - self.first
        position, remainder = divmod(distance, self.step)
        return np.nan if remainder else float(position)


@dataclass(frozen=True)
class _Calendar:
    """Months, business days and days across a change of clocks are even on the calendar, though not in length."""

    first: pd.Timestamp
    frequency: Any
    typical: pd.Timedelta
    as_dates: bool

    @classmethod
    def through(cls, labels: pd.Index) -> _Calendar | None:
        index = pd.DatetimeIndex(labels)
        if len(index) < 2 or not index.is_monotonic_increasing:
            return None
        frequency = pd.DatetimeIndex(index, freq="infer").freq if len(index) > 2 else index[1] - index[0]
        typical = (index[-1] - index[0]) / (len(index) - 1)
        return cls(index[0], frequency, typical, not isinstance(labels[0], datetime)) if frequency else None

    def labels(self, positions: Array) -> pd.Index:
        moments = pd.date_range(self.first, periods=positions.max(initial=0) + 1, freq=self.frequency)[positions]
        return pd.Index(moments.date) if self.as_dates else moments

    def position(self, label: Any) -> float:
        if not isinstance(label, str | date | np.datetime64):
            return np.nan
        moment = pd.to_datetime(label, format="ISO8601")
        moment = moment.tz_convert(self.first.tz) if moment.tz else moment.tz_localize(self.first.tz)
        if not 0 <= (moment - self.first) / self.typical <= _LAST_CALENDAR_POSITION:
            return np.nan
        moments = pd.date_range(self.first, moment, freq=self.frequency)
        return len(moments) - 1 if moments[-1] == moment else np.nan
