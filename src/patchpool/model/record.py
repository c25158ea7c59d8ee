"""The training record: how a model came to be. Prediction never reads it."""

from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import msgspec

from patchpool.progress import Caution
from patchpool.stored import require


class Confirmed(TypedDict):
    """The most false alarms that held-out images allow, and how many more would meet the target."""

    false_alarms: float
    more_images: int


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
    warnings: list[Caution] = field(default_factory=list)
    recall_shown: bool | None = None
    confirmed: Confirmed | None = None  # Of a threshold for false alarms.
    stale: str | None = None  # What no longer holds, after `adapt` or `partial_fit`.
    adapted_on: int | None = None
    position_matters: bool | None = None

    def to_json(self) -> dict[str, Any]:
        """List the values that apply."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        kinds = [each.kind for each in self.warnings]
        return values | {"warnings": list(map(str, self.warnings)), "warning_kinds": kinds}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "TrainingRecord":
        """Undo `to_json`, and refuse a value that is missing or of the wrong type."""
        record = msgspec.convert(values | {"warnings": []}, cls)
        size = record.native_size
        require(record.images > 0 and len(size) == 2 and min(size) > 0, "training record")
        texts, kinds = (
            msgspec.convert(values[k], list[str]) for k in ("warnings", "warning_kinds")
        )
        return replace(record, warnings=[Caution(*each) for each in zip(texts, kinds, strict=True)])
