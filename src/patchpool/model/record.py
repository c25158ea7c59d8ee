"""The training record: how a model came to be. Prediction never reads it."""

from dataclasses import dataclass, field
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class TrainingRecord:
    """Plain values, which the model file holds under `summary`. None means "does not apply"."""

    preset: str
    seed: int
    images: int
    skipped: int
    native_size: list[int]  # A typical training image's height and width, and so `scan`'s tile.
    symmetry: str
    start_atoms: int
    layout: list[list[str]] = field(default_factory=list)
    history: list[dict] = field(default_factory=list)  # A point for each round of selection.
    class_images: list[float] | None = None  # Unweighted, as the batch norm's statistics are.
    expected: dict | None = None  # Metrics on held-out images.
    expected_by_runs: dict | None = None  # On runs of files or unnamed groups, if clearly worse.
    near_copies: int | None = None
    class_weight: str | None = None  # "balanced", if the head treats the classes as equally common.
    warnings: list[str] = field(default_factory=list)
    recall_shown: bool | None = None
    stale: str | None = None  # What no longer holds, after `adapt` or `partial_fit`.
    adapted_on: int | None = None
    position_matters: bool | None = None

    def to_json(self) -> dict[str, Any]:
        """List the values that apply."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "TrainingRecord":
        """Undo `to_json`, raising TypeError for a value that is missing or of the wrong type."""
        record = cls(**values)
        for name, kind in _TYPES.items():
            if not _is_a(getattr(record, name), kind):
                raise TypeError(f"its record of {name} cannot be right")
        return record


_TYPES = get_type_hints(TrainingRecord)


def _is_a(value: object, kind: Any) -> bool:
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_a(each, *get_args(kind)) for each in value)
    if NoneType in get_args(kind):
        return value is None or _is_a(value, get_args(kind)[0])
    return type(value) is kind
