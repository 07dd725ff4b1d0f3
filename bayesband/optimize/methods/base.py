"""What a search method provides."""

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Any

from bayesband.arrays import Array
from bayesband.optimize.record import Data
from bayesband.optimize.region import satisfies
from bayesband.optimize.task import Task


class Method(ABC):
    """It reads the task's record, so `observe` informs it as `tell` does. Lower values are better."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def suggest(self) -> Array | None:
        """The next point, or None to spread one evenly."""

    def judge(self, data: Data) -> tuple[int, float] | None:
        """The position in `data` of the best feasible point and its estimated value, or None to trust the values."""
        return None

    def memory(self) -> Any:
        """As plain data, what it holds besides the record. With None, a store repeats every suggestion instead."""
        return None

    def remember(self, memory: Any) -> None:  # noqa: B027
        """For a fresh method."""

    def random_point(self, known: Container[bytes]) -> Array | None:
        """An allowed point whose key is not `known`. In a long run, that is far quicker than spreading one evenly."""
        space, record = self.task.space, self.task.record
        for point in space.at(self.task.rng().random((32, len(space.varying)))):
            if point_key(point) not in known and satisfies(record.constraints, space.decode(point[None])[0]):
                return point
        return None

    @abstractmethod
    def __str__(self) -> str: ...


def point_key(point: Array) -> bytes:
    """The same for a point before and after it has been turned into inputs, or written to a file."""
    return (point.round(12) + 0.0).tobytes()
