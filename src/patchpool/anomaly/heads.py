"""Teaching a head to tell the cells of flaws from those of good parts."""

import numpy as np
from scipy.ndimage import binary_dilation

from patchpool.anomaly import settings
from patchpool.anomaly.made_flaws import KINDS, make_flaws
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import STRIDES
from patchpool.model.flaw_head import BLURRED, FlawHead
from patchpool.model.one_class import OneClassHead

_LEAST_COVER, _LEAST_CHANGE = 0.1, 1.5  # Of a cell that counts as flawed: a share, and grey levels.
_MARGIN = 2  # Cells around a flaw that count as neither.
_MOMENTA = (0.9, 0.999)


def _by_cell(values: np.ndarray) -> np.ndarray:
    side = STRIDES[0]
    rows = values.reshape(len(values) // side, side, -1).mean(axis=1, dtype=np.float32)
    return rows.reshape(len(rows), values.shape[1] // side, -1).mean(axis=2).ravel()


def made_examples(
    encoder: DenseEncoder,
    head: OneClassHead,
    image: np.ndarray,
    clean: np.ndarray,
    number: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make flaws on an upright image, whose inputs were `clean`.

    Gives the inputs of flawed cells, those of some others, and the flawed cells' numbers.
    """
    rng, first = np.random.default_rng([seed, number]), number * settings.FLAWS_AN_IMAGE
    kinds = [KINDS[(first + each) % len(KINDS)] for each in range(settings.FLAWS_AN_IMAGE)]
    flawed, masks = make_flaws(image, kinds, rng)
    changed = _by_cell(np.abs(flawed - image)) > _LEAST_CHANGE
    found = (np.flatnonzero(changed & (_by_cell(mask) > _LEAST_COVER)) for mask in masks)
    cells = np.concatenate([rng.permutation(own)[: settings.CELLS_A_FLAW] for own in found])
    inputs = head.inputs(encoder.points(flawed), encoder.map_shape[0])
    rises = (inputs[cells] - clean[cells])[:, BLURRED].max(axis=1)
    cells = cells[rises >= min(settings.LEAST_RISE, rises.max(initial=0))]
    near = binary_dilation(changed.reshape(encoder.map_shape), iterations=_MARGIN).ravel()
    elsewhere = rng.permutation(np.flatnonzero(~near))[: settings.CELLS_ELSEWHERE]
    return inputs[cells], inputs[elsewhere], cells


def good_examples(inputs: np.ndarray, also: np.ndarray, number: int, seed: int) -> np.ndarray:
    """Pick a good image's most unusual cells, some at random, and `also` those named."""
    hard = np.argsort(inputs[:, BLURRED].sum(axis=1), kind="stable")[-settings.HARD_CELLS :]
    drawn = np.random.default_rng([seed, number]).integers(len(inputs), size=settings.RANDOM_CELLS)
    return inputs[np.r_[hard, drawn, also]]


def fit_head(flawed: np.ndarray, good: np.ndarray, seed: int) -> FlawHead:
    """Minimise the logistic loss with AdamW, on batches with noise added."""
    rng, units = np.random.default_rng(seed), settings.HIDDEN_UNITS
    mean, spread = good.mean(axis=0), good.std(axis=0) + np.float32(1e-3)
    flawed, good = ((each - mean) / spread for each in (flawed, good))
    sizes, width = (settings.FLAWED_A_BATCH, settings.GOOD_A_BATCH), len(mean)
    truth = np.repeat(np.array([1, 0], np.float32), sizes)
    noise = settings.NOISE * rng.standard_normal((8 * len(truth), width), np.float32)
    values = (rng.uniform(-1, 1, (width + 2) * units + 1) / width**0.5).astype(np.float32)
    hidden, (offsets, weights) = (
        values[: width * units].reshape(width, units),
        values[width * units : -1].reshape(2, units),
    )
    first, second = np.zeros((2, len(values)), np.float32)
    for step in range(1, settings.STEPS + 1):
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
        gradient = np.r_[
            (batch.T @ slopes).ravel(), slopes.sum(axis=0), errors @ active, errors.sum()
        ]
        first += (1 - _MOMENTA[0]) * (gradient - first)
        second += (1 - _MOMENTA[1]) * (np.square(gradient) - second)
        done = step / settings.STEPS
        rate = settings.LEARNING_RATE * min(done / 0.3, (1 - done) / 0.7)
        scale = np.sqrt(second / (1 - _MOMENTA[1] ** step)) + 1e-8
        values -= rate * (first / (1 - _MOMENTA[0] ** step) / scale + settings.DECAY * values)
    return FlawHead(
        hidden / spread[:, None],
        offsets - mean / spread @ hidden,
        weights.copy(),
        values[-1:].copy(),
    )
