"""With no options, training picks the pooling and the size that the classes call for."""

import numpy as np
import pytest
from engine import accuracy, answers
from numpy.testing import assert_array_equal
from PIL import Image
from seeds import generator
from sklearn.datasets import load_digits
from synthetic import fit, stripes

from patchpool.features.extractor import KINDS
from patchpool.features.geometry import areas
from patchpool.images import as_images, survey
from patchpool.training.head.steadiness import changed, changes


def trained_on(draw, count=200):
    """Train on `draw(rng, label)` for two labels, and check the model on new images."""
    rng, labels = generator(0), np.arange(count + 100) % 2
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
    kinds = model.encoder.extractor.sources.kind[model.encoder.features.sources]
    assert share_of_weight(model, kinds == KINDS["max"]) > 0.5


def test_a_layout_gets_a_grid():
    def draw(rng, central):
        image = rng.normal(100, 10, (48, 48))
        row, column = (20 if central else 6) + rng.integers(-1, 2, 2)
        image[row : row + 8, column : column + 8] += 60
        return image

    model = trained_on(draw)
    assert (
        share_of_weight(
            model, areas(model.encoder.features.boxes) < model.encoder.extractor.grid**2
        )
        > 0.5
    )


def test_fine_detail_gets_a_larger_size():
    def draw(rng, chequered):
        rows, columns = np.mgrid[:256, :256]
        return rng.normal(128, 12, (256, 256)) + 3 * chequered * (-1) ** (rows + columns)

    assert trained_on(draw, 100).pixel_format.height == 256


@pytest.mark.slow
def test_the_digits_reach_98_percent():
    images, labels = load_digits().images, load_digits().target
    assert accuracy(fit(images[:1000], labels[:1000]).model, images[1000:], labels[1000:]) >= 0.98


def split_accuracy(images, labels, known):
    model = fit(images[:known], labels[:known]).model
    return model, accuracy(model, images[known:], labels[known:])


def test_a_tiny_flaw_is_found_though_every_small_size_is_at_chance():
    def draw(rng, flawed):
        ground = np.asarray(
            Image.fromarray(rng.normal(140, 10, (32, 32)).astype("f4")).resize((512, 512))
        )
        image, (row, column) = rng.normal(ground, 4), rng.integers(10, 500, 2)
        image[row : row + 2, column : column + 2] -= 70 * flawed
        return image

    assert trained_on(draw, 100).pixel_format.height > 128


@pytest.mark.parametrize("stretch", [(1.4, 1), (1.6, 1.6)], ids=["shape", "size"])
def test_an_images_own_shape_or_size_is_used_where_nothing_else_tells(stretch):
    rng, labels, images = generator(0), np.arange(160) % 2, []
    for label in labels:
        sides = (rng.integers(150, 190) * np.power(stretch, label)).astype(int)
        y, x = ((np.arange(side) + 0.5) / side * 2 - 1 for side in sides)
        radii = np.hypot(x, y[:, None]) - rng.uniform(0.6, 0.8)
        images.append((40 + rng.integers(120, 190) / (1 + np.exp(15 * radii))).astype("u1"))
    with pytest.warns(UserWarning, match="at their own size"):
        model, found = split_accuracy(images, labels, 100)
    assert found >= 0.95 and model.describe()["own_size"]


def test_sizes_that_vary_for_no_reason_are_stretched_away():
    rng, (images, labels) = generator(0), stripes(40, shape=(40, 40))
    images = [image[: rng.integers(28, 41), : rng.integers(28, 41)] for image in images]
    model, found = split_accuracy(images, labels, 90)
    assert found > 0.95 and model.pixel_format.frame is None


@pytest.mark.parametrize(("inks", "backdrop"), [([0], 1), ([255], 0), ([0, 255], 0.5)])
def test_drawings_on_nothing_get_a_backdrop_that_shows_them(inks, backdrop):
    masks, labels = stripes(30, 2, (16, 16), noise=0)
    drawings = [
        Image.fromarray(
            np.dstack([np.full((16, 16, 3), inks[n // 2 % len(inks)]), 255 * (mask > 128)]).astype(
                "u1"
            )
        )
        for n, mask in enumerate(masks)
    ]
    model, found = split_accuracy(drawings, labels, 40)
    assert found >= 0.95 and model.pixel_format.backdrop == backdrop


@pytest.mark.parametrize("offset", [1, 0.3])
def test_a_few_telling_bands_among_many_are_kept(offset):
    cubes, labels = (
        generator(0).normal(size=(120, 12, 12, 200)).astype("f4"),
        np.arange(120) % 2,
    )
    cubes[1::2, :, :, 50:55] += offset
    model, found = split_accuracy(cubes, labels, 80)
    assert found >= 0.95 and model.encoder.extractor.banks[0].atoms.shape[3] == 16


def test_an_easy_set_gets_a_small_model_and_a_hard_one_keeps_its_atoms():
    easy, hard = (fit(*stripes(60, shape=(48, 48), noise=noise)).model for noise in (10, 300))
    assert easy.atoms <= easy.record.start_atoms / 2
    assert easy.atoms < hard.atoms


def test_patterns_that_differ_only_in_how_they_occur_together_get_covariances():
    def draw(rng, together):
        rows, columns = np.mgrid[:48, :48]
        first = np.kron(rng.permutation(16).reshape(4, 4) % 2, np.ones((12, 12)))
        red, blue = first, first if together else 1 - first
        waves = [np.sin(1.5 * rows) * red, 0 * red, np.sin(1.5 * columns) * blue]
        return rng.normal(128 + 50 * np.dstack(waves), 8)

    assert ["covariance", "whole"] in trained_on(draw, 100).record.layout


def lit(gains, seed):
    images, labels = stripes(len(gains) // 3, shape=(24, 24), seed=seed)
    return (images * 0.7 * gains[:, None, None]).astype(np.uint8), labels


def test_brightness_is_ignored_where_the_pattern_tells():
    # In training, each class happens to have a light of its own.
    model = fit(*lit(1 + 0.04 * (np.arange(150) % 3), 0), symmetry="none").model
    assert accuracy(model, *lit(1.2 - 0.15 * (np.arange(90) % 3), 1)) > 0.97


def test_brightness_is_learned_where_it_is_the_signal():
    labels = np.arange(300) // 3 % 2
    assert split_accuracy(lit(1 + 0.05 * labels, 0)[0], labels, 200)[1] > 0.97


def test_a_jpeg_file_and_its_pixels_get_the_same_answer(tmp_path):
    images, labels = stripes(20, shape=(160, 160, 3), noise=60)
    model = fit(images, labels, size=32).model
    Image.fromarray(images[0]).save(path := tmp_path / "image.jpg")
    assert_array_equal(
        *(answers(model, [each]).scores for each in (path, np.asarray(Image.open(path))))
    )


def test_a_precise_measurement_is_not_traded_for_a_smaller_model():
    rng, (rows, columns) = generator(0), np.mgrid[:32, :32]
    radii, (down, across) = rng.uniform(3, 10, 400), rng.uniform(11, 21, (2, 400, 1, 1))
    inside = np.hypot(rows - down, columns - across) < radii[:, None, None]
    images = (60 + 130 * inside + rng.normal(0, 4, inside.shape)).astype(np.uint8)
    model = fit(images[:300], radii[:300], regression=True, symmetry="right-angles").model
    errors = answers(model, images[300:]).scores[:, 0] - radii[300:]
    assert np.abs(errors).mean() < 0.025 * radii.std()


def test_tiny_images_get_a_small_model():
    images, labels = load_digits().images[:300], load_digits().target[:300]
    model = fit(images, labels, symmetry="none").model
    assert model.encoder.extractor.atoms <= 64 and len(model.encoder.features) <= 2500
    assert model.record.expected["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("shape", "dtype"), [((9, 30, 1), "u1"), ((24, 8, 5), "u2"), ((8, 8, 3), "f4")]
)
def test_a_change_of_pose_moves_every_band_alike_and_shows_no_border(shape, dtype):
    ramp = np.broadcast_to(100 + np.arange(shape[1])[:, None], (6, *shape)).astype(dtype)
    pose = changes(6, "right-angles", measured=False)[-1][0]
    posed = changed(ramp, survey(as_images(ramp)), pose, generator(0))
    assert posed.shape == ramp.shape and posed.dtype == dtype and (posed != ramp).any()
    assert (
        ramp.min() <= posed.min() and posed.max() <= ramp.max() and not np.ptp(posed, axis=3).any()
    )
