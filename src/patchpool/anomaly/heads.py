"""Teaching a network to tell the cells of flaws from those of good parts."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation

from patchpool.anomaly import settings
from patchpool.anomaly.made_flaws import KINDS, make_flaws
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import STRIDES
from patchpool.model.flaw_head import BLURRED, FlawHead
from patchpool.model.one_class import OneClassHead
from patchpool.stored import Arrays
from patchpool.training.network.descent import Descent, Schedule, input_norm

_LEAST_COVER, _LEAST_CHANGE = 0.1, 1.5  # Of a cell that counts as flawed: a share, and grey levels.
_MARGIN = 2  # Cells around a flaw that count as neither.
_MOMENTA, _PEAK = (0.9, 0.999), 0.3  # The rate is highest after this share of the steps.


def _by_cell(values: np.ndarray) -> np.ndarray:
    side = STRIDES[0]
    rows = values.reshape(len(values) // side, side, -1).mean(axis=1, dtype=np.float32)
    return rows.reshape(len(rows), values.shape[1] // side, -1).mean(axis=2).ravel()


def painted_examples(
    encoder: DenseEncoder,
    head: OneClassHead,
    image: np.ndarray,
    clean: np.ndarray,
    number: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Paint flaws on an upright image, whose evidence was `clean`. Give flawed cells, and sound."""
    rng, first = np.random.default_rng([seed, number]), number * settings.FLAWS_AN_IMAGE
    kinds = [KINDS[(first + each) % len(KINDS)] for each in range(settings.FLAWS_AN_IMAGE)]
    flawed, masks = make_flaws(image, kinds, rng)
    changed = _by_cell(np.abs(flawed - image)) > _LEAST_CHANGE
    found = (np.flatnonzero(changed & (_by_cell(mask) > _LEAST_COVER)) for mask in masks)
    cells = np.concatenate([rng.permutation(own)[: settings.CELLS_A_FLAW] for own in found])
    evidence = head.evidence(encoder.points(flawed), encoder.grid[0])
    rises = (evidence[cells] - clean[cells])[:, BLURRED].max(axis=1)
    cells = cells[rises >= min(settings.LEAST_RISE, rises.max(initial=0))]
    near = binary_dilation(changed.reshape(encoder.grid), iterations=_MARGIN).ravel()
    elsewhere = rng.permutation(np.flatnonzero(~near))[: settings.CELLS_ELSEWHERE]
    return evidence[cells], np.vstack([evidence[elsewhere], clean[cells]])


def good_examples(evidence: np.ndarray, scores: np.ndarray, number: int, seed: int) -> np.ndarray:
    """Pick the cells of a good image that have the highest `scores`, and some at random."""
    hard = np.argsort(scores, kind="stable")[-settings.HARD_CELLS :]
    drawn = np.random.default_rng([seed, number]).integers(len(scores), size=settings.RANDOM_CELLS)
    return evidence[np.r_[hard, drawn]]


def averaged(networks: Sequence[FlawHead]) -> FlawHead:
    """Give the one network whose log odds are the mean of these."""
    hidden, offsets, weights, biases = (
        np.concatenate(own, axis=-1)
        for own in zip(*(vars(each).values() for each in networks), strict=True)
    )
    return FlawHead(hidden, offsets, weights / len(networks), biases.mean(keepdims=True))


def fit_head(flawed: np.ndarray, good: np.ndarray, steps: int, seed: Sequence[int]) -> FlawHead:
    """Minimise the logistic loss with AdamW, on batches with noise added."""
    rng, units = np.random.default_rng(seed), settings.HIDDEN_UNITS
    scale, shift = input_norm(good)
    flawed, good = (each * scale + shift for each in (flawed, good))
    sizes, width = (settings.FLAWED_A_BATCH, settings.GOOD_A_BATCH), len(scale)
    truth = np.repeat(np.array([1, 0], np.float32), sizes)
    noise = settings.NOISE * rng.standard_normal((8 * len(truth), width), np.float32)
    values = (rng.uniform(-1, 1, (width + 2) * units + 1) / width**0.5).astype(np.float32)
    hidden, (offsets, weights) = (
        values[: width * units].reshape(width, units),
        values[width * units : -1].reshape(2, units),
    )

    def gradient(*_: object) -> Arrays:
        batch = np.vstack(
            [
                own[rng.integers(len(own), size=size)]
                for own, size in zip((flawed, good), sizes, strict=True)
            ]
        )
        batch += noise[(start := rng.integers(7 * len(truth))) : start + len(truth)]
        active = np.maximum(batch @ hidden + offsets, 0)
        errors = ((np.tanh((active @ weights + values[-1]) / 2) + 1) / 2 - truth) / len(truth)
        errors[np.abs(errors) < 1e-12] = 0  # Subnormal floats are slow.
        slopes = (active > 0) * errors[:, None] * weights
        parts = (batch.T @ slopes).ravel(), slopes.sum(axis=0), errors @ active, errors.sum()
        return {"values": np.hstack(parts)}

    rates = settings.LEARNING_RATE, settings.DECAY
    schedule = Schedule(steps, *rates, risen=_PEAK, held=_PEAK, last=0, momenta=_MOMENTA)
    descent = Descent({"values": values}, schedule, hidden=(), bases={})
    for _ in range(steps):
        descent.step(gradient)
    return FlawHead(
        hidden * scale[:, None],
        offsets + shift @ hidden,
        weights.copy(),
        values[-1:].copy(),
    )
