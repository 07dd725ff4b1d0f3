"""A trial's design: what users declare, and everything that they can then do with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from inspect import signature
from typing import Any, Unpack

import pymc as pm

from bayesband.direction import Direction
from bayesband.display import Part, Shown
from bayesband.errors import listing
from bayesband.randomness import RandomSeed, seed_sequence
from bayesband.simulation.workers import Options, Running
from bayesband.trials import calibration, interim
from bayesband.trials.allocation import Allocation, Fixed
from bayesband.trials.plan import OnSuccess, Plan
from bayesband.trials.planning import ON_SUCCESS, make_plan
from bayesband.trials.result import Result
from bayesband.trials.rules import Rule
from bayesband.trials.simulation import Scenarios, Settings, simulate_designs


@dataclass(frozen=True, eq=False, repr=False)
class Design(Shown):
    """An adaptive trial, analysed with a PyMC model.

    Parameters
    ----------
    model
        As for `Bandit`. Arms are compared by their expected reward.
    looks
        The number of patients whose outcomes are due at each analysis. The last is the most that are randomised.
    control
        The arm that the others are compared with. With none, each is compared with all the rest.
    direction
        Whether to "maximize" or "minimize" the expected reward.
    lag
        How many further patients are randomised while an outcome is awaited.
    allocation
        `Fixed()`, `Blocks()` or `Adaptive()`.
    rules
        They are applied in the order inferiority, superiority, equivalence, futility.
    on_success
        When an arm beats the control: "stop" the trial, "graduate" the arm, or "promote" it to be the control.
    joins
        For each arm that opens later, how many patients are randomised before it does.
    concurrent
        Whether such an arm is compared only on the patients since it opened.
    periods
        For a model with time, how many patients are randomised by the end of each. By default the looks, if there
        are as many, or else equal shares.
    follow_up
        For a censored time to an event, the time from the last patient's entry to the last look. Each look then
        censors the patients at its date.
    contexts
        Simulated patients' covariates: a table to resample, or a function of a generator and a count.
    population
        The covariates over which expected rewards are averaged. By default `contexts`, or else the patients'.
    ci_prob
        The probability of the central intervals.
    inference, particles
        As for `Bandit`.
    """

    model: pm.Model
    looks: Sequence[int]
    _: KW_ONLY
    control: Any = None
    direction: Direction = "maximize"
    lag: int = 0
    allocation: Allocation = field(default_factory=Fixed)
    rules: Sequence[Rule] = ()
    on_success: OnSuccess = "stop"
    joins: Mapping[Any, int] = field(default_factory=dict)
    concurrent: bool = True
    periods: Sequence[int] | None = None
    follow_up: float | None = None
    contexts: Any = None
    population: Any = None
    ci_prob: float = 0.95
    inference: str = "auto"
    particles: int | None = None
    plan: Plan = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "plan", make_plan(self))
        object.__setattr__(self, "model", self.model.copy())

    @property
    def target(self) -> Any:
        """The covariates over which expected rewards are averaged, if any are stated."""
        return self.contexts if self.population is None else self.population

    def replace(self, **changes: Any) -> Design:
        """A design with some arguments changed."""
        return replace(self, **changes)

    def simulate(
        self,
        scenarios: Scenarios,
        *,
        runs: int = 10_000,
        **options: Unpack[Options],
    ) -> Result:
        """The operating characteristics under each scenario: a `Scenario`, or just its truth, by name.

        The options, here and in `calibrate` and `sample_size`, are `random_seed`, `cores`, `client`, `checkpoint` and
        `progressbar`, as for `bb.simulate`.
        """
        return simulate_designs({"": self}, scenarios, _settings(self.simulate, runs, options))

    def analyze(
        self,
        table: Any,
        *,
        look: int | None = None,
        active: Sequence[Any] | None = None,
        control: Any = None,
        random_seed: RandomSeed = 0,
    ) -> interim.Analysis:
        """The decision and the next allocation, by the code that simulations run.

        `table` has a row for each patient, in the order of randomisation, with an empty outcome where there is none.
        `look` is one of the design's looks; by default, the last that the table reaches. The arms that are still
        `active`, and the `control`, are by default worked out by replaying the earlier looks.
        """
        return interim.analyze(self.plan, self.target, table, look, active, control, seed_sequence(random_seed))

    def calibrate(
        self,
        nulls: Scenarios,
        false_positive: float = 0.025,
        *,
        runs: int = 10_000,
        **options: Unpack[Options],
    ) -> calibration.Calibration:
        """The superiority threshold at which the worst of `nulls` has this familywise false-positive rate.

        Thresholds that differ by look keep the ratios of their standard scores.
        """
        return calibration.find_threshold(self, nulls, false_positive, _settings(self.calibrate, runs, options))

    def sample_size(
        self,
        scenarios: Scenarios,
        power: float = 0.8,
        *,
        runs: int = 10_000,
        **options: Unpack[Options],
    ) -> calibration.Calibration:
        """The size at which every scenario with a better arm has this power to find one.

        Looks, joins, periods and the burn-in keep their proportions. Null scenarios are only reported.
        """
        return calibration.find_size(self, scenarios, power, _settings(self.sample_size, runs, options))

    def describe(self) -> list[tuple[str, str]]:
        """Every choice in words, under a heading."""
        plan = self.plan
        control = None if not plan.controlled else "the control" if plan.on_success == "promote" else str(self.control)
        joins = [f"{arm} after {n:,} patients" for arm, n in self.joins.items()]
        lines = [
            ("arms", ", ".join(map(str, plan.model.arms))),
            ("control", str(self.control) if plan.controlled else "none"),
            ("better", "higher" if plan.sign > 0 else "lower"),
            ("looks", listing(plan.looks.tolist()) + f", with a lag of {plan.lag:,} patients" * bool(plan.lag)),
            ("follow-up", "" if plan.censor is None else f"until {plan.follow_up:g} after the last patient enters"),
            ("joins", ", ".join(joins) + "; compared on concurrent patients" * bool(joins and plan.concurrent)),
            ("periods", f"end at {listing(plan.periods[plan.periods > 0].tolist())}" if plan.model.schema.time else ""),
            ("allocation", str(plan.allocator)),
            *((r.verdict, r.sentence(control) + " (not binding)" * (not r.binding)) for r in plan.rules),
            ("on success", ON_SUCCESS[plan.on_success]),
            ("engine", str(plan.inference) + plan.batches.remark),
        ]
        return [(heading, text) for heading, text in lines if text]

    def _parts(self) -> list[Part]:
        return ["Design", self.describe()]


def compare(
    designs: Mapping[str, Design],
    scenarios: Scenarios,
    *,
    runs: int = 10_000,
    **options: Unpack[Options],
) -> Result:
    """Simulate designs on the same patients. Scenarios are read by the first design's model, and use its contexts."""
    if not isinstance(designs, Mapping) or not designs or not all(isinstance(d, Design) for d in designs.values()):
        raise TypeError('Give designs by name: {"fixed": trials.Design(...), "adaptive": trials.Design(...)}.')
    return simulate_designs(designs, scenarios, _settings(compare, runs, options))


def _settings(call: Callable[..., Any], runs: int, options: Options) -> Settings:
    if unknown := options.keys() - Options.__annotations__.keys():
        *own, _ = signature(call).parameters
        raise TypeError(f"There is no argument {min(unknown)!r}. Use {listing([*own, *Options.__annotations__])}.")
    return Settings(runs, Running.read(**options))
