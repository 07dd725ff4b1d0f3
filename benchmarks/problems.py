"""Functions to minimise. The optimiser's defaults were fixed on `TUNING`; figures are reported on `HELD_OUT`.

A box whose optimum would lie at its centre is shifted, so that the centre is no shortcut.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

type Range = tuple[str, ...] | tuple[str, float, float]
"""("float" | "log" | "int", low, high), or ("choice", label, ...)."""


@dataclass(frozen=True)
class Problem:
    function: Callable[..., float]
    space: dict[str, Range]
    minimum: float
    budget: int
    noise: float = 0.0

    def starts(self, seed: int) -> list[dict]:
        """The same ten random points for every library."""
        rng = np.random.default_rng([seed, 0])

        def draw(kind: str, *values: object) -> object:
            if kind in ("choice", "int"):
                return (
                    values[rng.integers(len(values))] if kind == "choice" else int(rng.integers(*values, endpoint=True))
                )
            return float(np.exp(rng.uniform(*np.log(values))) if kind == "log" else rng.uniform(*values))

        return [{name: draw(*spec) for name, spec in self.space.items()} for _ in range(10)]

    def noisy(self, seed: int) -> Callable[..., float]:
        rng = np.random.default_rng([seed, 1])
        return lambda **params: self.function(**params) + self.noise * rng.normal()


def box(
    function: Callable, bounds: list[tuple[float, float]], minimum: float, budget: int, noise: float = 0
) -> Problem:
    space = {f"x{i}": ("float", *pair) for i, pair in enumerate(bounds)}
    return Problem(lambda **x: float(function(np.array([x[name] for name in space]))), space, minimum, budget, noise)


def branin(x: np.ndarray) -> float:
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def goldstein_price(x: np.ndarray) -> float:
    a, b = x
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a * a - 14 * b + 6 * a * b + 3 * b * b)
    return first * (30 + (2 * a - 3 * b) ** 2 * (18 - 32 * a + 12 * a * a + 48 * b - 36 * a * b + 27 * b * b))


def _wells(widths: list, centers: list) -> Callable:
    return lambda x: (
        -np.array([1, 1.2, 3, 3.2]) @ np.exp(-(np.array(widths) * (x - np.array(centers) / 1e4) ** 2).sum(1))
    )


hartmann3 = _wells(
    [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
hartmann6 = _wells(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]],
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ],
)


def rosenbrock(x: np.ndarray) -> float:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ackley(x: np.ndarray) -> float:
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x * x).mean())) - np.exp(np.cos(2 * np.pi * x).mean())


def styblinski_tang(x: np.ndarray) -> float:
    return (x**4 - 16 * x**2 + 5 * x).sum() / 2


def ellipsoid(x: np.ndarray) -> float:
    return (np.cumsum(x - 1) ** 2).sum()


def levy(x: np.ndarray) -> float:
    w = (x + 3) / 4
    inner = ((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)).sum()
    return np.sin(np.pi * w[0]) ** 2 + inner + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def camel(x: np.ndarray) -> float:
    a, b = x
    return (4 - 2.1 * a * a + a**4 / 3) * a * a + a * b + (4 * b * b - 4) * b * b


def beale(x: np.ndarray) -> float:
    return ((np.array([1.5, 2.25, 2.625]) - x[0] + x[0] * x[1] ** np.arange(1, 4)) ** 2).sum()


def powell(x: np.ndarray) -> float:
    return (x[0] + 10 * x[1]) ** 2 + 5 * (x[2] - x[3]) ** 2 + (x[1] - 2 * x[2]) ** 4 + 10 * (x[0] - x[3]) ** 4


def michalewicz(x: np.ndarray) -> float:
    return -(np.sin(x) * np.sin(np.arange(1, len(x) + 1) * x * x / np.pi) ** 20).sum()


def griewank(x: np.ndarray) -> float:
    return 1 + (x * x).sum() / 4000 - np.cos(x / np.sqrt(np.arange(1, len(x) + 1))).prod()


def dixon_price(x: np.ndarray) -> float:
    return (x[0] - 1) ** 2 + (np.arange(2, len(x) + 1) * (2 * x[1:] ** 2 - x[:-1]) ** 2).sum()


def mixed_bowls(x: float, y: float, n: int, kind: str) -> float:
    center, floor = {"a": (0.2, 0.5), "b": (0.7, 0), "c": (0.5, 0.25)}[kind]
    return 4 * (x - center) ** 2 + 2 * (y - x / 2) ** 2 + 0.05 * (n - 6) ** 2 + floor


def mixed_training(rate: float, decay: float, depth: int, width: int, rule: str) -> float:
    best, floor = {"plain": (-1.5, 0.3), "momentum": (-2.2, 0.1), "adaptive": (-3, 0), "signed": (-4, 0.2)}[rule]
    miss = np.log10(rate) - best
    size = np.log(width / 48) ** 2 + 0.3 * np.log(depth / 3) ** 2
    return floor + np.log1p(miss**2) + 0.3 * max(miss, 0) ** 3 + (decay - 0.3) ** 2 * (1 + miss**2) + 0.2 * size


@cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return images / 16, labels.astype(float)


def kernel_ridge(alpha: float, gamma: float, kernel: str, rows: int) -> float:
    """The held-out squared error of scikit-learn's kernel ridge classifier of digits, from the top `rows` of pixels."""
    from sklearn.kernel_ridge import KernelRidge

    images, labels = _digits()
    images, targets = images[:, : 8 * rows], (labels[:, None] == np.arange(10)).astype(float)
    model = KernelRidge(alpha=alpha, gamma=gamma, kernel=kernel).fit(images[:300], targets[:300])
    return float(((model.predict(images[300:700]) - targets[300:700]) ** 2).sum(1).mean())


UNIT = ("float", 0, 1)
TUNING = {
    "Branin 2": box(branin, [(-5, 10), (0, 15)], 0.397887, 40),
    "Goldstein-Price 2": box(goldstein_price, [(-2, 2)] * 2, 3, 50),
    "Hartmann 3": box(hartmann3, [(0, 1)] * 3, -3.86278, 40),
    "Rosenbrock 4": box(rosenbrock, [(-5, 10)] * 4, 0, 60),
    "Styblinski-Tang 4": box(styblinski_tang, [(-5, 5)] * 4, -39.1661657 * 4, 60),
    "Ackley 5": box(ackley, [(-15, 25)] * 5, 0, 60),
    "Levy 8": box(levy, [(-10, 10)] * 8, 0, 60),
    "Ellipsoid 15": box(ellipsoid, [(-5, 5)] * 15, 0, 70),
    "Branin 2, noisy": box(branin, [(-5, 10), (0, 15)], 0.397887, 50, noise=2),
    "Hartmann 3, noisy": box(hartmann3, [(0, 1)] * 3, -3.86278, 50, noise=0.2),
    "Levy 5, noisy": box(levy, [(-10, 10)] * 5, 0, 60, noise=3),
    "Mixed bowls 4": Problem(
        mixed_bowls, {"x": UNIT, "y": UNIT, "n": ("int", 1, 10), "kind": ("choice", *"abc")}, 0, 40
    ),
}
HELD_OUT = {
    "Six-hump camel 2": box(camel, [(-3, 3), (-2, 2)], -1.0316285, 40),
    "Beale 2": box(beale, [(-4.5, 4.5)] * 2, 0, 50),
    "Powell 4": box(powell, [(-4, 5)] * 4, 0, 60),
    "Michalewicz 5": box(michalewicz, [(0, np.pi)] * 5, -4.687658, 60),
    "Hartmann 6": box(hartmann6, [(0, 1)] * 6, -3.32237, 60),
    "Griewank 10": box(griewank, [(-400, 600)] * 10, 0, 60),
    "Dixon-Price 20": box(dixon_price, [(-10, 10)] * 20, 0, 80),
    "Hartmann 6, noisy": box(hartmann6, [(0, 1)] * 6, -3.32237, 60, noise=0.1),
    "Mixed training 5": Problem(
        mixed_training,
        {
            "rate": ("log", 1e-6, 1),
            "decay": UNIT,
            "depth": ("int", 1, 8),
            "width": ("int", 8, 256),
            "rule": ("choice", "plain", "momentum", "adaptive", "signed"),
        },
        0,
        50,
    ),
    "Kernel ridge on digits 4": Problem(
        kernel_ridge,
        {
            "alpha": ("log", 1e-6, 100),
            "gamma": ("log", 1e-4, 10),
            "kernel": ("choice", "rbf", "laplacian", "poly"),
            "rows": ("int", 2, 8),
        },
        0.240427,  # by Nelder-Mead for each kernel and number of rows
        40,
    ),
}


def conditional(model: str, **settings: object) -> float:
    """Each model has its own settings. The one that is best when tuned is not the best on average."""
    if model == "kernel":
        shape = (
            0.3 * abs(settings["degree"] - 3) + 0.1
            if settings["kernel"] == "poly"
            else abs(np.log10(settings["width"]) + 1)
        )
        return 0.25 * shape + 0.15 * abs(np.log10(settings["cost"]) - 1)
    if model == "trees":
        return 0.12 + 0.02 * abs(settings["depth"] - 9) + 0.3 * (settings["share"] - 0.4) ** 2
    return 0.2 + 0.02 * np.log10(settings["penalty"]) ** 2
