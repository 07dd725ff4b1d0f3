"""SciPy's DIRECT, behind ask and tell.

SciPy calls the function itself. So it is run again on the values known so far, one iteration further each time, and
the points that it then wants are queued. The points of one iteration do not depend on each other's values.
"""

from collections import deque

import numpy as np
from scipy.optimize import direct

from bayesband.arrays import Array
from bayesband.optimize.methods.base import Method, point_key
from bayesband.optimize.region import satisfies
from bayesband.optimize.task import Task

_FAILED = 1e100
"""DIRECT divides the best boxes of each size, so any value that is worse than all others keeps it away."""
_PATIENCE = 30
"""After this many iterations that reach no new point, as on a grid of integers, it has finished."""


class Direct(Method):
    def __init__(self, task: Task) -> None:
        if task.noise:
            raise ValueError('method="direct" is for deterministic functions. For noisy ones, try "hoo" or "gp".')
        super().__init__(task)
        self._events, self._iterations, self._calls, self._idle = 0, 0, 0, 0
        self._reached: set[bytes] = set()
        self._values: dict[bytes, float] = {}
        self._keys: dict[bytes, bytes] = {}
        """The point that each of DIRECT's places stands for."""
        self._queue: deque[bytes] = deque()

    def suggest(self) -> Array | None:
        record = self.task.record
        for key, _ in record.events[self._events :]:
            evaluation = record.evaluations[key]
            self._values[point_key(evaluation.point)] = min(record.loss(evaluation, self.task.sign), _FAILED)
        self._events = len(record.events)
        while self._idle < _PATIENCE:
            while self._queue:
                if self._keys[place := self._queue.popleft()] not in self._values:
                    return self.task.space.at(np.frombuffer(place)[None])[0]
            self._iterate()
        return self.random_point(self._values)

    def __str__(self) -> str:
        return "DIRECT"

    def _iterate(self) -> None:
        """A pending value counts as a failure for now. Values are taken from the first, so that no offset matters."""
        inputs, origin = len(self.task.space.varying), next((v for v in self._values.values() if v < _FAILED), 0.0)

        def look_up(place: Array) -> float:
            value = self._values.get(self._keys.get(raw := place.tobytes()) or self._register(place))
            if value is None:
                self._queue.append(raw)
            return _FAILED if value is None else value - origin

        self._iterations, reached = self._iterations + 1, len(self._reached)
        limits = {"maxiter": self._iterations, "maxfun": 2 * self._calls + 1000 * inputs, "vol_tol": 0, "len_tol": 0}
        self._calls = direct(look_up, [(0, 1)] * inputs, **limits).nfev
        self._idle = 0 if len(self._reached) > reached else self._idle + 1

    def _register(self, place: Array) -> bytes:
        points = self.task.space.at(place[None])
        key = self._keys[place.tobytes()] = point_key(points[0])
        self._reached.add(key)
        if not satisfies(self.task.record.constraints, self.task.space.decode(points)[0]):
            self._values[key] = _FAILED
        return key
