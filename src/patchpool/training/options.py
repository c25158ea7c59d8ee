"""What a user may ask of training. None always means "choose for me"."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from patchpool.errors import OptionError

PRESETS = ("auto", "fast", "accurate", "paper")
POOLINGS = ("grid", "pyramid", "overcomplete", "learned")
SYMMETRY_NAMES = ("none", "mirror", "right-angles")

CLASS_WEIGHTS = ("balanced", "none")
MIN_SIZE = 8
MAX_SIZE = 1024
MAX_ATOMS = 16_384
MAX_FEATURES = 200_000


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse anything but None or one of `choices`."""
    if value is not None and not (isinstance(value, str) and value in choices):
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_whole(name: str, value: Any, least: int, most: int) -> None:
    """Refuse anything but None or a whole number from `least` to `most`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if value is not None and not (whole and least <= int(value) <= most):
        raise OptionError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def _check_below(name: str, value: Any, limit: float, *, zero: bool) -> None:
    if value is None:
        return
    if not (isinstance(value, Real) and 0 <= float(value) < limit and (zero or value != 0)):
        bounds = "at least 0" if zero else "above 0"
        bounds += f" and below {limit}" if math.isfinite(limit) else ""
        raise OptionError(f"{name} must be {bounds}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """The settings of one training run, named as the estimators' parameters are."""

    preset: str = "auto"
    atoms: int | None = None
    start_atoms: int | None = None
    features: int | None = None
    decay: float | None = None
    size: int | None = None
    symmetry: str | None = None
    pooling: str | None = None
    grid: int | None = None
    penalty: float | None = None
    class_weight: str | Mapping[Any, float] | None = None
    positive: Any = None
    recall: float | None = None
    holdout: float | None = None
    sample: int | None = None
    bands: Sequence[int] | None = None
    crop: Sequence[int] | None = None
    skip_unreadable: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("preset", self.preset or "", PRESETS)
        check_choice("symmetry", self.symmetry, SYMMETRY_NAMES)
        check_choice("pooling", self.pooling, POOLINGS)
        check_whole("atoms", self.atoms, 2, MAX_ATOMS)
        check_whole("start_atoms", self.start_atoms, 2, MAX_ATOMS)
        check_whole("features", self.features, 1, MAX_FEATURES)
        check_whole("size", self.size, MIN_SIZE, MAX_SIZE)
        check_whole("grid", self.grid, 1, 8)
        check_whole("sample", self.sample, 100, 2**31)
        if self.seed is None:
            raise OptionError("seed must be a whole number, not None")
        check_whole("seed", self.seed, 0, 2**64 - 1)
        _check_below("decay", self.decay, 1, zero=True)
        _check_below("penalty", self.penalty, math.inf, zero=False)
        _check_below("recall", self.recall, 1, zero=False)
        _check_below("holdout", self.holdout, 0.9, zero=True)
        if isinstance(self.class_weight, Mapping):
            for label, factor in self.class_weight.items():
                _check_below(f"The class_weight of {label!r}", factor or 0, math.inf, zero=False)
        else:
            check_choice("class_weight, unless it is a mapping,", self.class_weight, CLASS_WEIGHTS)
        if (self.positive is None) != (self.recall is None):
            raise OptionError("positive and recall go together: give both or neither")
        if self.positive is not None and self.holdout == 0:
            raise OptionError(
                "A threshold for recall needs held-out images, so holdout cannot be 0"
            )
        fewest = min(self.atoms or MAX_ATOMS, self.start_atoms or MAX_ATOMS)
        if self.symmetry == "right-angles" and fewest < 8:
            raise OptionError("With right-angles symmetry an atom has 8 forms, so 8 is the fewest")

    @property
    def fixed_pooling(self) -> bool:
        """Whether the regions are given rather than learned."""
        return self.pooling not in (None, "learned")

    @property
    def may_graft(self) -> bool:
        """Whether the labels may have to choose single features or atoms, to meet a cap."""
        capped = self.features or (self.start_atoms or 0) > (self.atoms or MAX_ATOMS)
        return not self.fixed_pooling and bool(self.preset == "paper" or capped)


def check_rates(false_alarms: Any, recall: Any) -> None:
    """Refuse a threshold's target unless it is one share, between 0 and 1."""
    _check_below("`false_alarms`", false_alarms, 1, zero=False)
    _check_below("`recall`", recall, 1, zero=False)
    if false_alarms is not None and recall is not None:
        raise OptionError("A threshold follows `false_alarms` or `recall`, so give only one")


@dataclass(frozen=True)
class DetectorOptions:
    """The settings of training an anomaly detector."""

    good: Sequence[Any] = ()
    false_alarms: float | None = None
    recall: float | None = None
    size: int | None = None
    bands: Sequence[int] | None = None
    crop: Sequence[int] | None = None
    ignore: Any = None
    min_area: float | str | None = None
    pixel_size: str | None = None
    skip_unreadable: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_rates(self.false_alarms, self.recall)
        check_whole("size", self.size, 64, MAX_SIZE)
        check_whole("seed", self.seed, 0, 2**64 - 1)


@dataclass(frozen=True)
class SegmenterOptions:
    """The settings of training a segmenter."""

    preset: str = "auto"
    classes: Sequence[str] | None = None
    unlabelled: int | str | None = None
    symmetry: str | None = None
    holdout: float | None = None
    bands: Sequence[int] | None = None
    min_area: float | str | None = None
    pixel_size: str | None = None
    split_touching: bool = False
    skip_unreadable: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("A segmenter's preset", self.preset or "", PRESETS[:-1])
        check_choice("symmetry", self.symmetry, SYMMETRY_NAMES)
        check_whole("seed", self.seed, 0, 2**64 - 1)
        _check_below("holdout", self.holdout, 0.9, zero=True)
