"""Bandits on a binary partition of the cube: HOO and BAST."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from bayesband.optimize.methods.continuum import FINEST, MOST_MISSES, Place, Structure
from bayesband.optimize.methods.scale import Scale

_HALVINGS = round(-math.log2(FINEST))


class Cell:
    """A box of the partition, with the plays inside it. Boxes are halved along each axis in turn."""

    __slots__ = ("bound", "centre", "children", "count", "depth", "mean", "misses", "plays")

    def __init__(self, centre: Place, depth: int) -> None:
        self.centre, self.depth = centre, depth
        self.children: list[Cell | None] = [None, None]
        self.plays, self.count, self.misses, self.mean, self.bound = 0, 0, 0, 0.0, -math.inf

    def side_of(self, place: Place) -> int:
        axis = self.depth % len(place)
        return int(place[axis] >= self.centre[axis])

    def half(self, side: int) -> Cell:
        """A new cell for that half."""
        halvings, axis = divmod(self.depth, len(self.centre))
        moved = self.centre[axis] + (side - 0.5) * 2.0 ** (-1 - halvings)
        return Cell((*self.centre[:axis], moved, *self.centre[axis + 1 :]), self.depth + 1)


class _Tree(Structure):
    """A cell's bound is the tighter of its own and the lower of its halves'. A play follows the lower bounds down."""

    def __init__(self, inputs: int, scale: Scale, horizon: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, scale, horizon, rng)
        self._root, self.deepest = Cell((0.5,) * inputs, 0), 0
        self.rescale(scale, horizon)

    @abstractmethod
    def doubt(self, plays: int) -> float:
        """The half-width of the confidence interval of a cell's mean."""

    @abstractmethod
    def ends_at(self, cell: Cell) -> bool:
        """Whether a play that has reached a new cell goes no deeper."""

    def finishes(self, path: list[Cell]) -> bool:
        """Whether a play ends at a leaf, in a part of the tree that was already explored that far."""
        return path[-1].depth == self.deepest and path[-2].plays > 0

    def choose(self) -> Place:
        cell = self._root
        while cell.depth < self.deepest and (cell.plays or not self.ends_at(cell)):
            left, right = (-math.inf if child is None else child.bound for child in cell.children)
            side = int(self.rng.random() < 0.5 if left == right else right < left)
            cell = cell.children[side] or cell.half(side)
        if not cell.misses:
            return cell.centre
        sides = 2.0 ** -((cell.depth - np.arange(self.inputs) - 1) // self.inputs + 1)
        return tuple((cell.centre + sides * (self.rng.random(self.inputs) - 0.5)).tolist())

    def refuse(self, place: Place) -> None:
        for cell in reversed(self._path(place)):
            cell.misses += 1
            self._tighten(cell)

    def mark(self, place: Place) -> list[Cell]:
        path = self._path(place)
        self.is_stuck |= self.finishes(path) and not self.scale.noise
        for cell in reversed(path):
            cell.plays += 1
            self._tighten(cell)
        return path

    def learn(self, ticket: list[Cell], value: float) -> None:
        for cell in reversed(ticket if value < math.inf else []):
            cell.count += 1
            cell.mean += (value - cell.mean) / cell.count
            self._tighten(cell)

    def rescale(self, scale: Scale, horizon: int) -> bool:
        """The tree grows until a cell's variation is below what the whole horizon could measure."""
        self.scale, self.horizon = scale, horizon
        self._width = self.width
        finest = math.log2(scale.lipschitz / self._width * math.sqrt(horizon)) if scale.noise else _HALVINGS
        self.deepest = max(self.deepest, self.inputs * min(max(math.ceil(finest), 1), _HALVINGS))
        self._variations = [scale.lipschitz * 2 ** (-1 - depth / self.inputs) for depth in range(self.deepest + 1)]
        for cell in reversed(list(self._cells())):
            self._tighten(cell)
        return True

    def recommend(self) -> Place:
        """The cell with the best pessimistic mean, and within it the half that is played more, as far as that goes."""
        told = [cell for cell in self._cells() if cell.count]
        cell = min(told, key=lambda cell: cell.mean + 2 * self._width / math.sqrt(cell.count))
        while busier := max(filter(None, cell.children), key=lambda child: child.count, default=None):
            if busier.count < 3:
                break
            cell = busier
        return cell.centre

    def _path(self, place: Place) -> list[Cell]:
        path = [cell := self._root]
        while cell.depth < self.deepest and (cell.plays or not self.ends_at(cell)):
            side = cell.side_of(place)
            cell.children[side] = child = cell.children[side] or cell.half(side)
            path.append(cell := child)
        return path

    def _cells(self) -> Iterator[Cell]:
        """Parents before their children."""
        cells = [self._root]
        for cell in cells:
            yield cell
            cells += filter(None, cell.children)

    def _tighten(self, cell: Cell) -> None:
        left, right = cell.children
        below = min(left.bound, right.bound) if left and right else -math.inf
        if cell.depth == self.deepest and not self.scale.noise and cell.plays:
            cell.bound = math.inf
        elif cell.count:
            cell.bound = max(cell.mean - self.doubt(cell.plays) - self._variations[cell.depth], below)
        else:
            # If its values are all still to come, others go first.
            cell.bound = math.inf if cell.plays or cell.misses >= MOST_MISSES else -math.inf


class HOO(_Tree):
    """Hierarchical optimistic optimisation: each play is the centre of a new cell, one level below a known one."""

    description = "HOO"

    def doubt(self, plays: int) -> float:
        return self._width / math.sqrt(plays)

    def ends_at(self, cell: Cell) -> bool:
        return True


class BAST(_Tree):
    """The bandit algorithm for smooth trees: every play is a leaf, and the bounds hold for all cells at all times."""

    description = "BAST"

    def doubt(self, plays: int) -> float:
        """A union bound over the cells that the horizon can reach and their counts, with probability 0.95."""
        cells = min(2.0 ** min(self.deepest + 1, 100), self.horizon * self.deepest)
        return self.scale.noise * math.sqrt(2 * math.log(20 * cells * plays * (plays + 1)) / plays)

    def ends_at(self, cell: Cell) -> bool:
        return False
