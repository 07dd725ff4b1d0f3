"""A running bandit's report, as one HTML page."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import pandas as pd

from bayesband.reporting.pages import grid, image, page, versions
from bayesband.reporting.tables import summary_table

if TYPE_CHECKING:
    from bayesband.bandit_reports import Reports

_MOST_ARMS = 200


def render(
    bandit: Reports,
    title: str,
    setup: Sequence[tuple[str, str]],
    means: pd.DataFrame | None,
    changes: Sequence[tuple[str, str]],
) -> str:
    summary, pending = bandit.summary(), len(bandit.pending())
    shown = summary.index.isin(summary.prob_best.nlargest(_MOST_ARMS).index)
    chance = summary.prob_best.max()
    remarks = [
        " Rewards are averaged over the contexts so far." * bool(bandit.schema.required),
        " They are for the latest time." * bool(bandit.schema.time),
        f" Only the {_MOST_ARMS} arms that are likeliest to be best are listed." * (not shown.all()),
    ]
    return page(
        "bandit_report.html",
        title=title,
        counted=f"{summary.n.sum():,} outcomes and {pending:,} pending, as of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC.",
        leader=summary.prob_best.idxmax(),
        is_untried=not summary.n.iloc[summary.prob_best.argmax()],
        chance="over 0.999" if chance > 0.999 else f"{chance:.3f}",
        better="Higher" if bandit.direction == "maximize" else "Lower",
        summary=grid(summary_table(summary[shown]).rename(columns={"prob_best": "P(best)"})),
        remark="".join(remarks),
        posterior=image(bandit.plot, (7.5, 1.4 + 0.35 * min(len(summary), 20))),
        means=None if means is None else grid(summary_table(means[shown])),
        allocation=bool(summary.n.sum() + pending) and image(bandit.plot_allocation, (7.5, 3.2)),
        changes=changes,
        setup=[*setup, *versions()],
    )
