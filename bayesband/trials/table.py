"""Reads a real trial's table: who was randomised, whose outcome is in, and which look that makes it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, listing
from bayesband.model import ARM, TIME
from bayesband.model.schema import EVENT
from bayesband.trials.plan import Plan


@dataclass(frozen=True)
class Patients:
    """In the order of randomisation."""

    plan: Plan
    index: pd.Index
    arms: Array
    known: Array
    """The positions of the patients who have an outcome."""
    rows: Rows
    """Theirs."""

    @classmethod
    def read(cls, plan: Plan, table: pd.DataFrame) -> Self:
        schema = plan.model.schema
        arms = schema.parse_table(table, [schema.arm], [schema.arm])[0][ARM]
        headers = [name for column in schema.outcomes for name in {column.name, *column.headers} if name in table]
        known = np.flatnonzero(table[headers].notna().any(axis=1) | (not headers))
        columns = schema.columns.values()
        rows, filled = schema.parse_table(table.iloc[known], columns, [c for c in columns if c is not schema.time])
        if not len(rows):
            raise DataError("There is no outcome to analyse yet.")
        if schema.time and TIME not in filled:
            if sorted_by_arm(arms):
                raise DataError(
                    'The table is sorted by arm. Put it in the order of randomisation, or add a column "time".'
                )
            rows[TIME] = plan.period_of(known)
        if (early := np.arange(len(arms)) < plan.joins[arms]).any():
            arm = arms[early.argmax()]
            raise DataError(
                f"Row {table.index[early.argmax()]} is on {plan.model.arms[arm]!r}, which joins after "
                f"{plan.joins[arm]:,} patients. The table needs every patient, in the order of randomisation."
            )
        patients = cls(plan, table.index, arms, known, rows)
        if plan.censor and not schema.marked_censor(table) and not patients.events.any():
            raise DataError(
                f'No time is below its "{plan.censor}", so there are no events. A column "{EVENT}" can mark them.'
            )
        return patients

    @property
    def events(self) -> Array:
        """For a censored outcome, whether each row's time is that of an event."""
        return self.rows[self.plan.model.schema.outcomes[0].field] < self.rows[self.plan.censor]

    def look_number(self, look: int | None) -> int:
        """The place of the look that is named, or else of the last that is reached. It is -1 before the first."""
        plan, looks = self.plan, self.plan.looks.tolist()
        if look is not None:
            if look not in looks:
                raise ValueError(f"look must be one of the design's looks, {listing(looks)}, not {look!r}.")
            return looks.index(look)
        number = int((plan.looks <= self.known[-1] + 1).sum()) - 1
        latest = int((np.minimum(plan.looks + plan.lag, plan.size) <= len(self.arms)).sum()) - 1
        if latest > number:
            earlier = f"the look at {looks[number]:,}" if number >= 0 else "no look yet"
            raise DataError(
                f"The last {len(self.arms) - self.known[-1] - 1:,} of {len(self.arms):,} patients have no outcome. If "
                f"they are pending this is {earlier}; if lost, the one at {looks[latest]:,}. Say which with look=."
            )
        return number


def sorted_by_arm(arms: Array) -> bool:
    """Whether each arm's rows lie together, in a table too long for that to be chance."""
    return len(arms) > 30 and 0 < int(np.count_nonzero(np.diff(arms))) < len(np.unique(arms))
