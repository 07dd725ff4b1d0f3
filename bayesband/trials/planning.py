"""Checks a design's arguments, and turns them into a plan."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesband.arrays import Array
from bayesband.direction import sign_of
from bayesband.errors import ModelError, check_count, check_number, check_probability, listing
from bayesband.inference import choose_inference
from bayesband.inference.importance import for_batches
from bayesband.model import TIME, BanditModel
from bayesband.model.payoff import Payoff
from bayesband.trials.allocation import Allocation
from bayesband.trials.plan import NO_ARM, Plan
from bayesband.trials.rules import VERDICTS, Rule

if TYPE_CHECKING:
    from bayesband.trials.design import Design

_MOST_ARMS, _MOST_PATIENTS = 200, 10**6
ON_SUCCESS = {
    "stop": "the trial stops",
    "graduate": "the arm leaves as a success, and the others go on",
    "promote": "the arm becomes the control, and the old control closes",
}


def make_plan(design: Design) -> Plan:
    model = BanditModel(design.model)
    arms, looks = model.arms, _increasing("looks", design.looks)
    if not 2 <= len(arms) <= _MOST_ARMS:
        raise ModelError(f"A trial has from 2 to {_MOST_ARMS} arms, the control included, not {len(arms):,}.")
    check_count("lag", design.lag, least=0, most=_MOST_PATIENTS)
    check_probability("ci_prob", design.ci_prob)
    control = NO_ARM if design.control is None else _position("The control", design.control, arms)
    if design.on_success not in ON_SUCCESS:
        raise ValueError(f"on_success must be one of {listing(ON_SUCCESS)}, not {design.on_success!r}.")
    if design.on_success != "stop" and control == NO_ARM:
        raise ValueError(f'on_success="{design.on_success}" needs a control.')
    if not isinstance(design.allocation, Allocation.__value__):
        raise TypeError(f"allocation is an object such as trials.Fixed(), not {design.allocation!r}.")
    rules = [design.rules] if isinstance(design.rules, Rule) else design.rules
    if strangers := [rule for rule in rules if not isinstance(rule, Rule)]:
        raise TypeError(
            f"A rule is an object such as trials.Superiority(0.99) or trials.Custom(...), not {strangers[0]!r}."
        )

    inference = choose_inference(model, design.inference, design.particles)
    plan = Plan(
        model=model,
        inference=inference,
        batches=for_batches(inference, design.inference == "auto"),
        sign=sign_of(design.direction),
        looks=looks,
        lag=design.lag,
        control=control,
        allocator=design.allocation.bind(arms, looks),
        rules=tuple(rule.bind(looks) for verdict in VERDICTS for rule in rules if rule.verdict == verdict),
        on_success=design.on_success,
        joins=_joins(design.joins, arms, control, int(looks[-1])),
        concurrent=design.concurrent,
        periods=_periods(design.periods, model, looks),
        follow_up=None if design.follow_up is None else check_number("follow_up", design.follow_up, 0),
        censor=None if design.follow_up is None else _censor(design, model),
        ci_prob=design.ci_prob,
    )
    parts = [part for rule in rules for part in rule.bind(looks).parts]
    for part in parts:
        part.check(plan)
    if widest := max((part.margin for part in parts), key=abs, default=0):
        _check_margin(widest, model)
    controls = [] if control == NO_ARM else list(range(len(arms))) if plan.on_success == "promote" else [control]
    plan.allocator.check(controls, _fewest_open(plan))
    return plan


def _increasing(name: str, given: Any) -> Array:
    values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    for value in values or [None]:
        check_count(f"Each of {name}", value, most=_MOST_PATIENTS)
    if (np.diff(values) <= 0).any():
        raise ValueError(f"{name} are running totals of patients, so they must increase: {listing(map(int, values))}.")
    return np.array(values)


def _position(role: str, label: Any, arms: Sequence[Any]) -> int:
    if label not in arms:
        raise ValueError(f"{role}, {label!r}, is not one of the arms {listing(arms)}.")
    return arms.index(label)


def _joins(given: Mapping[Any, int], arms: Sequence[Any], control: int, size: int) -> Array:
    joins = np.zeros(len(arms), int)
    for label, patients in given.items():
        check_count(f"The patients before {label!r} joins", patients, least=0, most=size - 1)
        joins[_position("An arm that joins", label, arms)] = patients
    if (joins == 0).sum() < 2 or (control != NO_ARM and joins[control]):
        raise ValueError("A trial starts with at least two arms, and with its control.")
    return joins


def _periods(given: Sequence[int] | None, model: BanditModel, looks: Array) -> Array:
    """Times up to the last of the model's own rows are past, and get no patients."""
    if not model.schema.time:
        if given is not None:
            raise ValueError(
                'periods= needs a model with a pm.Data named "time_idx", as bb.presets.period_adjusted has.'
            )
        return looks[-1:]
    past = int(model.history[TIME].max(initial=-1)) + 1
    times = (model.times or len(model.coords.get("time", ())) or past + len(looks)) - past
    if times < 1:
        raise ModelError("The model's own rows reach its last time. Declare later times for the trial's patients.")
    even = looks if times == len(looks) else -(-np.arange(1, times + 1) * looks[-1] // times)
    periods = even if given is None else _increasing("periods", given)
    if len(periods) != times or periods[-1] != looks[-1]:
        raise ValueError(f"periods must give the ends of the trial's {times} times, the last at {looks[-1]:,}.")
    return np.append(np.zeros(past, int), periods)


def _check_margin(margin: float, model: BanditModel) -> None:
    try:
        ranges = Payoff(model).ranges
    except ModelError:
        return
    if ranges is not None and abs(margin) >= np.ptp(ranges):
        raise ValueError(
            f"A margin of {margin:g} spans all rewards, which run from {ranges.min():g} to {ranges.max():g}. "
            "Give it in their units: 10 percentage points are 0.1."
        )


def _censor(design: Design, model: BanditModel) -> str:
    if not model.schema.censor:
        raise ModelError(
            'follow_up= needs one outcome, censored at a pm.Data with dims="obs": '
            'pm.Censored("time", ..., lower=None, upper=followed, observed=reward).'
        )
    if design.lag:
        raise ValueError("With follow_up=, a look uses all that is known on its date. Leave lag= out.")
    return model.schema.censor.field


def _fewest_open(plan: Plan) -> int:
    """The fewest arms that can be left to share the patients."""
    whole_trial = {"superiority"} if plan.on_success == "stop" else set()
    closes = any(rule.verdict not in whole_trial for rule in plan.rules)
    if not closes:
        return int((plan.joins == 0).sum())
    return 1 if plan.joins.max() > plan.looks[0] else 2
