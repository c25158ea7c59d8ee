from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.datasets import read_dataset
from patchpool.features.bank import TriangleBank
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import rectangles
from patchpool.images import load_pixels
from patchpool.model.storage import load_model, save_model
from patchpool.training.novelty import choose_watched, fit_novelty
from patchpool.training.splits import Split


def learn(pooled, regions=1, classes=None):
    """Fit to features (n, sources·regions); return the measure and its batch norm."""
    sources = pooled.shape[1] // regions
    extractor = Extractor((TriangleBank(atoms=np.zeros((sources, 5, 5, 1)), whitening=np.eye(25)),))
    features = Features.product(np.arange(sources), rectangles(4)[:regions])
    scale = 1 / np.sqrt(pooled.var(axis=0) + 1e-5)
    shift = -pooled.mean(axis=0) * scale
    normalised = (pooled * scale + shift).astype(np.float32)
    classes = np.zeros(len(pooled), int) if classes is None else classes
    split = Split.whole(classes, np.arange(len(pooled)), np.ones(len(pooled), bool), 0)
    return fit_novelty(normalised, split, scale, choose_watched(extractor, features)), scale, shift


def clustered(rng, count, width=60):
    """Four kinds of image, which vary along a few directions, some far more than others."""
    centres, directions = rng.normal(size=(4, width)), rng.normal(size=(5, width))
    varied = rng.normal(size=(count, 5)) @ directions + rng.normal(size=(count, width))
    return centres[rng.integers(4, size=count)] + 0.1 * varied * rng.lognormal(0, 0.2, (count, 1))


@pytest.mark.parametrize(("count", "trials"), [(10, 30), (40, 15), (200, 6), (1000, 3)])
def test_a_few_new_familiar_images_are_marked(count, trials):
    shares = []
    for seed in range(trials):
        pooled = clustered(generator(seed), count + 1000)
        novelty, *affine = learn(pooled[:count])
        shares.append(np.mean(novelty.distances(pooled[count:], *affine) > 1))
    assert 0.002 < np.mean(shares) < (0.04 if count > 10 else 0.15)


def test_the_limit_allows_for_sessions_that_were_not_seen():
    rng = generator(0)
    pooled = rng.normal(size=(80, 60)).repeat(20, axis=0) + 0.2 * rng.normal(size=(1600, 60))
    novelty, *affine = learn(pooled[:400])
    assert np.mean(novelty.distances(pooled[400:], *affine) > 1) < 0.1


def test_the_gap_between_kinds_of_image_is_unfamiliar():
    pooled = clustered(generator(0), 500)
    novelty, *affine = learn(pooled)
    assert novelty.distances(pooled.mean(axis=0, keepdims=True), *affine)[0] > 1


def test_it_follows_the_batch_norm():
    pooled = clustered(generator(0), 300)
    novelty, scale, shift = learn(pooled, regions=3)
    adapted = novelty.distances(2 * pooled + 5, scale / 2, shift - 5 * scale / 2)
    np.testing.assert_allclose(adapted, novelty.distances(pooled, scale, shift), rtol=1e-3)


@pytest.mark.parametrize(("sources", "regions"), [(400, 1), (200, 40), (700, 100)])
def test_it_stays_small(sources, regions):
    pooled = generator(0).random((460 // (1 + regions // 50), sources * regions), "f")
    novelty, *_ = learn(pooled, regions)
    assert sum(array.nbytes for array in asdict(novelty).values()) <= 25_000


@given(
    count=st.integers(4, 120),
    distinct=st.integers(1, 120),
    width=st.integers(1, 30),
    classes=st.integers(1, 200),
    seed=st.integers(0, 100),
)
def test_degenerate_sets_give_finite_distances(count, distinct, width, classes, seed):
    rng = generator(seed)
    pooled = rng.normal(size=(distinct, width))[np.arange(count) % distinct]
    novelty, *affine = learn(pooled, classes=rng.integers(classes, size=count))
    assert np.median(novelty.distances(pooled, *affine)) <= 1
    assert 1 < novelty.distances(pooled[:1] + 1e4, *affine)[0] < np.inf


def test_three_images_are_too_few_to_judge_by():
    assert learn(np.eye(3))[0] is None


def marked(model, pixels):
    return model.measure(pixels)[:, 0] > 1


def empty_frames(shape):
    rng = generator(0)
    frames = [np.full(shape, level) for level in (0, 60, 128, 255)]
    frames += [rng.uniform(0, 255, shape), rng.normal(128, 25, shape), rng.normal(6, 2, shape)]
    return np.clip(frames, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("preset", ["fast", "auto", "paper"])
def test_a_saved_model_marks_blank_and_noise_frames(preset, tmp_path):
    save_model(fit(*stripes(60), preset=preset, decay=0, **SMALL).model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert marked(model, empty_frames((24, 24, 3))).all()
    assert marked(model, stripes(100, seed=1)[0]).mean() < 0.08


def test_a_steel_model_of_128_pixels_marks_satellite_images(shared_data):
    steel = read_dataset(shared_data / "steel-train.zip")
    model = fit(steel.images, steel.labels, size=128, symmetry="mirror").model
    foreign = read_dataset(shared_data / "eurosat-train.zip").images[::15]
    assert marked(model, load_pixels(foreign, model.pixel_format).pixels).mean() >= 0.95
    assert marked(model, empty_frames((128, 128, 1))).all()
