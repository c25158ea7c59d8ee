"""The head, with the batch norm before it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.features.encoder import Encoder
from patchpool.model.prototypes import Prototypes
from patchpool.stored import Arrays, Stored, is_real, prefixed, require

# Each with the value that lets it be left out of the file.
_NORM_ARRAYS = {"gamma": 1, "beta": 0, "moving_mean": None, "moving_variance": None}


def _in_steps(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give int8 codes, and each row's float32 step, whose few digits make the products exact."""
    fractions, powers = np.frexp(np.abs(weights).max(axis=1).clip(1e-20) / 127.0)
    steps = np.ldexp(np.round(fractions * 2**12) / 2**12, powers).astype(np.float32)
    return np.rint(weights / steps[:, None]).astype(np.int8), steps


@dataclass(frozen=True, eq=False)
class Head:
    """Weights (features, outputs) on normalised features, and a bias (outputs,).

    They minimise the mean of `loss` + (penalty/2)·‖weights / prior_scales‖². Those scales are the
    weights' prior standard deviations, or None for ones. Any `prototypes` add to the scores.
    `curvature` is the loss's typical second derivative there, which helps a later fit along and is
    not stored.
    """

    kind: ClassVar[str] = "linear"
    seen_as: ClassVar[str] = "training.seen"
    norm: BatchNorm
    weights: np.ndarray
    bias: np.ndarray
    loss: str
    penalty: float
    curvature: float = 0.1
    prior_scales: np.ndarray | None = None
    prototypes: Prototypes | None = None

    @property
    def outputs(self) -> int:
        """Scores for each image."""
        return len(self.bias)

    @cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Batch norm as a scale and a shift of each feature."""
        return self.norm.affine()

    @cached_property
    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        """The float64 weights and bias on features that are not normalised."""
        if not len(self.weights):  # Selection starts from no features, and no layer is that small.
            return self.weights, self.bias
        return self.norm.fold(self.weights, self.bias)

    def rescaled(self, scale: np.ndarray, shift: np.ndarray) -> "Head":
        """The head whose scores are these times `scale`, plus `shift`."""
        units = self.prototypes
        units = units and replace(units, weights=(units.weights * scale).astype(np.float32))
        return replace(
            self, weights=self.weights * scale, bias=self.bias * scale + shift, prototypes=units
        )

    def narrowed(self) -> "Head":
        """Round each feature's weights to whole steps, so that the file needs a byte for each."""
        codes, steps = _in_steps(self.weights)
        return replace(self, weights=codes * steps[:, None])

    def scores(self, pooled: np.ndarray) -> np.ndarray:
        """Score features (images, features): (images, outputs), before calibration."""
        weights, bias = self.folded
        return pooled @ weights + bias + self.prototype_scores(pooled)

    def prototype_scores(self, pooled: np.ndarray) -> np.ndarray | float:
        """The part of the scores that is not linear."""
        units = self.prototypes
        return 0 if units is None else units.answers(pooled, *self.affine) @ units.weights

    def describe(self) -> dict[str, Any]:
        """Give its part of what `inspect --json` prints."""
        count = len(self.prototypes.centres) if self.prototypes else 0
        return {
            "outputs": self.outputs,
            "prototypes": count,
            "loss": self.loss,
            "penalty": self.penalty,
        }

    def stored(self) -> Stored:
        """Give its part of the file."""
        arrays: Arrays = {
            "head.weights": self.weights.astype(np.float32),
            "head.bias": self.bias.astype(np.float64),  # A regressor's may dwarf its errors.
        }
        codes, steps = _in_steps(self.weights)
        if np.array_equal(codes * steps[:, None], self.weights):  # Saving must lose nothing.
            arrays |= {"head.weights": codes, "head.steps": steps}
        for name, usual in _NORM_ARRAYS.items():
            if usual is None or (getattr(self.norm, name) != usual).any():
                arrays[f"norm.{name}"] = getattr(self.norm, name).astype(np.float32)
        if self.prior_scales is not None:
            arrays["head.emphasis"] = self.prior_scales.clip(1e-4).astype(np.float16)
        record = {"eps": self.norm.eps, "loss": self.loss, "penalty": self.penalty}
        return Stored(record, arrays | prefixed("prototypes", self.prototypes))

    @classmethod
    def load(cls, record: dict[str, Any], arrays: Arrays, encoder: Encoder) -> Self:
        """Undo `stored`, or raise ValueError."""
        weights, bias, count = arrays["head.weights"], arrays["head.bias"], len(encoder.features)
        require(is_real(weights, count, len(bias)) and is_real(bias, len(bias)), "head")
        if (steps := arrays.get("head.steps")) is not None or weights.dtype == np.int8:
            require(is_real(steps, count) and weights.dtype == np.int8, "head")
            weights = weights * arrays["head.steps"].astype(np.float32)[:, None]
        norm, scales = BatchNorm(count, eps=record["eps"]).eval(), arrays.get("head.emphasis")
        for name, usual in _NORM_ARRAYS.items():
            if usual is None or f"norm.{name}" in arrays:
                require(is_real(arrays[f"norm.{name}"], count), "batch norm")
                setattr(norm, name, arrays[f"norm.{name}"].astype(np.float64))
        require((norm.moving_variance >= 0).all(), "batch norm")
        require(isinstance(record["loss"], str) and 0 < record["penalty"] < np.inf, "objective")
        require(scales is None or (is_real(scales, count) and (scales > 0).all()), "penalty")
        units = Prototypes.load_any("prototypes", arrays, outputs=len(bias))
        require(not units or ((units.inputs >= 0) & (units.inputs < count)).all(), "prototypes")
        objective = record["loss"], float(record["penalty"])
        return cls(norm, weights, bias, *objective, prior_scales=scales, prototypes=units)
