"""How patients are shared among the arms that are open."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import check_count, check_number, listing
from bayesband.trials.schedule import Schedule, by_look, describe

type ByArm = float | Sequence[float] | Mapping[Any, float]
type ControlShare = float | Literal["sqrt", "matched"] | None


@dataclass(frozen=True)
class Fixed:
    """An independent draw for each patient, in these `ratios` among the open arms.

    `control` sets the control's share apart: a number, or "sqrt" for 1 / (1 + √m) beside m other arms.
    """

    ratios: ByArm = 1
    _: KW_ONLY
    control: ControlShare = None

    def bind(self, arms: Sequence[Any], looks: Array) -> Allocator:
        ratios = _ratios(self.ratios, arms)
        return Allocator(f"Fixed, {_ratio_text(ratios)}, by an independent draw for each patient", ratios, self.control)


@dataclass(frozen=True)
class Blocks:
    """Permuted blocks of `size` patients, by default twice the sum of the `ratios`. A closed arm's places lapse."""

    size: int | None = None
    ratios: ByArm = 1

    def bind(self, arms: Sequence[Any], looks: Array) -> Allocator:
        ratios = _ratios(self.ratios, arms)
        size = int(2 * ratios.sum()) if self.size is None else self.size
        check_count("size", size, most=10**6)
        places = size * ratios / ratios.sum()
        if not np.allclose(places, places.round()):
            raise ValueError(f"A block of {size} cannot hold {len(arms)} arms {_ratio_text(ratios)}.")
        return Allocator(f"Permuted blocks of {size}, {_ratio_text(ratios)}", ratios, places=places.round().astype(int))


@dataclass(frozen=True)
class Adaptive:
    """Shares in proportion to P(best) ** `power`, set at each look. Until the first they are equal.

    Parameters
    ----------
    power
        Below one it softens the shares. It may be a value for each look, or a function of the share of patients seen.
    floor, cap
        The limits of an open arm's share: one for all, or by arm.
    control
        Sets the control's share apart: a number; "sqrt" for 1 / (1 + √m) beside m other arms; or "matched", the
        same as the leading arm's. By default the control adapts like the others.
    burn_in
        Shares adapt from the first look with at least this many outcomes.
    rescale
        Whether the limits keep their ratio to an equal share as arms close and open.
    """

    power: Schedule = 1.0
    _: KW_ONLY
    floor: ByArm = 0.0
    cap: ByArm = 1.0
    control: ControlShare = None
    burn_in: int = 0
    rescale: bool = False

    def bind(self, arms: Sequence[Any], looks: Array) -> Allocator:
        check_count("burn_in", self.burn_in, least=0, most=int(looks[-1]))
        powers = by_look("power", self.power, looks) * (looks >= self.burn_in)
        if not (powers >= 0).all():
            raise ValueError("power must be at least 0 at every look. 0 gives equal shares.")
        floors, caps = _by_arm("floor", self.floor, arms, 0, 1), _by_arm("cap", self.cap, arms, 1, 1)
        if (floors > caps).any():
            raise ValueError("A floor is above its cap.")
        if self.control == "matched" and (np.ptp(floors) or np.ptp(caps)):
            raise ValueError("A matched control needs the same floor and cap for every arm.")
        text = f"Adaptive, in proportion to P(best) to the power {describe(powers)}"
        for name, given, default in (("floor", self.floor, 0), ("cap", self.cap, 1)):
            text += "" if np.array_equal(given, default) else f", {name} {given}"  # type: ignore[arg-type]
        text += ", rescaled as arms close and open" * self.rescale
        return Allocator(text, np.ones(len(arms)), self.control, powers, floors, caps, self.rescale)


type Allocation = Fixed | Blocks | Adaptive


@dataclass(frozen=True)
class Allocator:
    """An allocation for given arms and looks. Masks and shares have shape (run, arm)."""

    text: str
    ratios: Array
    control: ControlShare = None
    powers: Array = field(default_factory=lambda: np.zeros(0))
    floors: Array | float = 0.0
    caps: Array | float = 1.0
    rescale: bool = False
    places: Array | None = None
    """Each arm's places in a permuted block."""

    def __str__(self) -> str:
        names = {None: "", "sqrt": "1 / (1 + √m) beside m other arms", "matched": "as much as the leading arm"}
        share = names.get(self.control, self.control)  # type: ignore[arg-type]
        return f"{self.text}; the control gets {share}" if share else self.text

    def check(self, controls: Sequence[int], fewest: int) -> None:
        """Refuses limits that cannot hold with `fewest` or more arms open, and any of `controls` as the control."""
        if self.control not in (None, "sqrt", "matched") and not 0 < check_number("control", self.control, 0, 1) < 1:
            raise ValueError(f"The control's share must lie between 0 and 1, not {self.control}.")
        if self.control is not None and not controls:
            raise ValueError("The allocation has a share for the control, but the design has no control=.")
        arms = len(self.ratios)
        alike = not (np.ptp(self.floors) or np.ptp(self.caps))
        for control in np.array(controls or [0])[: 1 if alike else None, None]:
            for count in range(arms, max(fewest, 1 + self._apart) - 1, -1):
                for side, limits in ((1, self.floors), (-1, self.caps)):
                    # The open arms that strain the limits most.
                    strain = side * np.broadcast_to(limits, arms) + 9.0 * (np.arange(arms) == control) * bool(controls)
                    open_ = (np.argsort(np.argsort(-strain)) < count)[None]
                    _, room, floors, caps = self._limits(open_, control)
                    if floors.sum() > room + 1e-9 or caps.sum() < room - 1e-9:
                        advice = " Pass rescale=True, or loosen them." * (count < arms and not self.rescale)
                        raise ValueError(
                            f"With {count} of the {arms} arms open, shares within the floors and caps would sum to "
                            f"between {floors.sum():.3g} and {caps.sum():.3g}, but must sum to {room[0]:.3g}.{advice}"
                        )

    def power(self, look: int) -> float:
        return self.powers[look] if len(self.powers) else 0.0

    def shares(self, open_: Array, control: Array, weights: Array | float = 1.0) -> Array:
        """Shares that follow `weights` as far as the limits allow."""
        sharing, room, floors, caps = self._limits(open_, control)
        weights = sharing * np.maximum(self.ratios * weights, 1e-12)
        is_control = np.arange(len(self.ratios)) == control[:, None]
        if self.control == "matched":
            weights = np.where(is_control, np.where(is_control, 1e-12, weights).max(1, keepdims=True), weights)
        shares = _fill(weights, room, floors, caps)
        return np.where(is_control, 1 - room[:, None], shares) if self._apart else shares

    def assign(self, shares: Array, uniforms: Array, left: Array) -> Array:
        """An arm for each of the `uniforms`, shape (run, patient). `left` holds the places left in each block."""
        if self.places is None:
            return _draw_arms(shares, uniforms)
        left *= shares > 0
        return _draw_from_blocks(self.places * (shares > 0), left, uniforms)

    @property
    def _apart(self) -> bool:
        return self.control not in (None, "matched")

    def _limits(self, open_: Array, control: Array) -> tuple[Array, Array, Array, Array]:
        """The arms that share by weight, the total that they share, and their floors and caps."""
        sharing = open_ & (np.arange(len(self.ratios)) != control[:, None]) if self._apart else open_
        count, everyone = sharing.sum(1), np.array(len(self.ratios) - self._apart)
        room = self._room(count)
        scale = (room / np.maximum(count, 1) * everyone / self._room(everyone))[:, None] if self.rescale else 1
        return sharing, room, sharing * scale * self.floors, sharing * scale * self.caps

    def _room(self, others: Array) -> Array:
        if self.control == "sqrt":
            return 1 - 1 / (1 + np.sqrt(others))
        return (others > 0) * (1 - float(self.control) if self._apart else 1.0)  # type: ignore[arg-type]


def _by_arm(name: str, given: ByArm, arms: Sequence[Any], default: float, most: float) -> Array:
    if isinstance(given, Mapping):
        if unknown := [arm for arm in given if arm not in arms]:
            raise ValueError(f"{name} names {listing(unknown)}, but the arms are {listing(arms)}.")
        given = [given.get(arm, default) for arm in arms]
    values = np.full(len(arms), given, object) if np.ndim(given) == 0 else np.array(given, object)
    if len(values) != len(arms):
        raise ValueError(f"{name} has {len(values)} values, but there are {len(arms)} arms.")
    return np.array([check_number(name, value, 0, most) for value in values])


def _ratios(given: ByArm, arms: Sequence[Any]) -> Array:
    ratios = _by_arm("ratios", given, arms, 1, np.inf)
    if not ratios.all():
        raise ValueError("Every ratio must be above 0. To open an arm later, use joins=.")
    return ratios


def _ratio_text(ratios: Array) -> str:
    return "in equal shares" if np.ptp(ratios) == 0 else "in the ratio " + ":".join(f"{ratio:g}" for ratio in ratios)


@njit(cache=True)
def _fill(weights: Array, room: Array, floors: Array, caps: Array) -> Array:
    """`clip(level * weights, floors, caps)`, at the level where it sums to `room`.

    The sum is linear in the level between the points at which an arm meets a limit.
    """
    shares = np.zeros(weights.shape)
    for run in range(len(weights)):
        low, low_sum, high, high_sum = 0.0, floors[run].sum(), np.inf, np.inf
        for arm in range(weights.shape[1]):
            for limit in (floors[run, arm], caps[run, arm]):
                level = limit / max(weights[run, arm], 1e-300)
                if low < level < high:
                    total = 0.0
                    for other in range(weights.shape[1]):
                        total += min(max(level * weights[run, other], floors[run, other]), caps[run, other])
                    if total <= room[run]:
                        low, low_sum = level, total
                    else:
                        high, high_sum = level, total
        level = (
            low
            if high == np.inf
            else low + (high - low) * max(room[run] - low_sum, 0) / max(high_sum - low_sum, 1e-300)
        )
        for arm in range(weights.shape[1]):
            shares[run, arm] = min(max(level * weights[run, arm], floors[run, arm]), caps[run, arm])
    return shares


@njit(cache=True)
def _draw_arms(shares: Array, uniforms: Array) -> Array:
    arms = np.zeros(uniforms.shape, np.int64)
    for run in range(len(shares)):
        bounds = np.cumsum(shares[run])
        for bound in bounds[:-1] / bounds[-1]:
            for patient in range(uniforms.shape[1]):
                arms[run, patient] += uniforms[run, patient] >= bound
    return arms


@njit(cache=True)
def _draw_from_blocks(places: Array, left: Array, uniforms: Array) -> Array:
    arms = np.empty(uniforms.shape, np.int64)
    for run in range(len(places)):
        total = left[run].sum()
        for patient in range(uniforms.shape[1]):
            if total == 0:
                left[run], total = places[run], places[run].sum()
            arm, place = 0, int(uniforms[run, patient] * total)
            while place >= left[run, arm]:
                arm, place = arm + 1, place - left[run, arm]
            arms[run, patient], total = arm, total - 1
            left[run, arm] -= 1
    return arms
