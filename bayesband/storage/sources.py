"""Named sources of rows, so that a table that is sent again, or has grown, does not count twice."""

from collections.abc import Callable

from bayesband.errors import DataError

type Sources = dict[str, list]
"""For each, how many rows it has given, and their digest."""


def unseen(sources: Sources, source: str | None, count: int, digest: Callable[[int], str]) -> tuple[int, Sources]:
    """The position of a table's first new row, and what to note once it is in. `digest` is of so many first rows."""
    if source is None:
        return 0, {}
    known, before = sources.get(str(source), (0, None))
    if known and (count < known or digest(known) != before):
        raise DataError(
            f"{source} has already given {known:,} rows, and these do not start with them. Give only what is new, "
            "under another source: of running totals, only the increase. To change an earlier row, use correct."
        )
    return known, {str(source): [count, digest(count)]}
