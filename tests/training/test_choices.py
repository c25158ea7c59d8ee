"""With no options, training picks the pooling and the size that the classes call for."""

import numpy as np
from engine import accuracy
from sklearn.datasets import load_digits
from synthetic import fit

from patchpool.features.extractor import KINDS
from patchpool.features.geometry import areas


def trained_on(draw, count=200):
    """Train on `draw(rng, label)` for two labels, and check the model on new images."""
    rng, labels = np.random.default_rng(0), np.arange(count + 100) % 2
    images = np.array([draw(rng, label) for label in labels]).clip(0, 255).astype(np.uint8)
    model = fit(images[:count], labels[:count]).model
    assert accuracy(model, images[count:], labels[count:]) > 0.93
    return model


def share_of_weight(model, features):
    energy = np.square(model.head.weights * model.head.norm.gamma[:, None]).sum(axis=1)
    return energy[features].sum() / energy.sum()


def test_a_small_mark_gets_a_maximum():
    def draw(rng, marked):
        image, (row, column) = (
            rng.normal(128, rng.uniform(4, 10), (64, 64)),
            rng.integers(60, size=2),
        )
        image[row : row + 2, column : column + 2] -= 55 * marked
        return image

    model = trained_on(draw)
    kinds = model.extractor.sources.kind[model.features.sources]
    assert share_of_weight(model, kinds == KINDS["max"]) > 0.5


def test_a_layout_gets_a_grid():
    def draw(rng, central):
        image = rng.normal(100, 10, (48, 48))
        row, column = (20 if central else 6) + rng.integers(-1, 2, 2)
        image[row : row + 8, column : column + 8] += 60
        return image

    model = trained_on(draw)
    assert share_of_weight(model, areas(model.features.boxes) < model.extractor.grid**2) > 0.5


def test_fine_detail_gets_a_larger_size():
    def draw(rng, chequered):
        rows, columns = np.mgrid[:128, :128]
        return rng.normal(128, 12, (128, 128)) + 3 * chequered * (-1) ** (rows + columns)

    assert trained_on(draw, 100).pixel_format.height == 128


def test_the_digits_reach_98_percent():
    images, labels = load_digits().images, load_digits().target
    assert accuracy(fit(images[:1000], labels[:1000]).model, images[1000:], labels[1000:]) >= 0.98
