"""`transform`, and `embed` with no labels."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from synthetic import SMALL, stripes

from patchpool import PatchPoolClassifier, PatchPoolRegressor, embed, load

POOLED = [
    path
    for path in sorted(Path(__file__).parents[1].glob("stored/version-*/*.safetensors"))
    if path.stem not in ("detector", "segmenter")
]
NEW, TRUTH = stripes(14, seed=1)
QUICK = {"preset": "fast", "n_jobs": 1}


def rand_index(rows, labels):
    clusters = KMeans(len(set(labels)), n_init=5, random_state=0).fit_predict(rows)
    return adjusted_rand_score(labels, clusters)


@pytest.fixture(scope="module")
def classifier():
    fitted = PatchPoolClassifier(**QUICK).fit(*stripes(40, noise=60))
    return fitted, fitted.transform(NEW)


@given(st.lists(st.integers(0, len(NEW) - 1), min_size=1, max_size=40))
def test_an_image_gets_the_same_numbers_in_any_batch(classifier, rows):
    fitted, whole = classifier
    assert_array_equal(fitted.transform(NEW[rows]), whole[rows], strict=True)


def test_a_classifiers_numbers_cluster_by_class(classifier):
    assert rand_index(classifier[1], TRUTH) == 1


@pytest.mark.parametrize("path", POOLED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_gives_the_same_numbers_once_saved_again(path, tmp_path):
    estimator = load(path, n_jobs=1)
    with np.load(path.with_suffix(".npz")) as stored:
        rows = estimator.transform(images := stored["images"])
    assert rows.shape[1] == len(set(estimator.get_feature_names_out())) <= 256
    assert np.isfinite(rows).all() and (np.linalg.norm(rows, axis=1) > 0.99).all()
    estimator.save(again := tmp_path / "again.safetensors")
    assert_array_equal(load(again).transform(images[-1:]), rows[-1:])


def test_many_classes_still_give_at_most_256_numbers():
    images, labels = stripes(2, 70, (12, 12))
    with pytest.warns(UserWarning):
        fitted = PatchPoolClassifier(**SMALL | {"features": 300}, n_jobs=1).fit(images, labels)
    assert fitted.transform(images).shape[1] == len(fitted.get_feature_names_out()) <= 256


def test_a_regressors_numbers_do_not_depend_on_its_targets_unit():
    images, labels = stripes()
    values = np.unique(labels, return_inverse=True)[1]
    first, second = (
        PatchPoolRegressor(**SMALL, n_jobs=1).fit(images, unit * values).transform(NEW)
        for unit in (1, 1024)
    )
    assert_allclose(first, second, atol=1e-4)
    assert rand_index(first, TRUTH) == 1


def test_it_is_a_step_of_a_pipeline():
    with pytest.raises(NotFittedError):
        PatchPoolClassifier().transform(NEW)
    steps = make_pipeline(PatchPoolClassifier(**SMALL, n_jobs=1), KNeighborsClassifier(1))
    assert steps.fit(*stripes()).score(NEW, TRUTH) == 1
    assert steps[:1].get_feature_names_out()[[0, -1]].tolist() == ["look0", "answer2"]


def test_with_no_labels_it_finds_the_kinds_that_pixels_miss():
    images, labels = stripes(40)
    rows = embed(images, symmetry="none", **QUICK)
    assert rows.dtype == np.float32 and rows.shape[1] <= 256
    assert rand_index(rows, labels) > 0.9 > 0.3 > rand_index(images.reshape(120, -1), labels)
    assert_array_equal(embed(images, symmetry="none", preset="fast", n_jobs=2), rows)


def test_by_default_a_turned_image_gets_the_same_numbers():
    rows = embed(np.r_[NEW, np.rot90(NEW[:1], axes=(1, 2))], **QUICK)
    assert_allclose(rows[-1], rows[0], atol=0.02)


def test_an_image_unlike_the_rest_is_the_most_isolated():
    images = stripes(60, 1)[0]
    images[7] = generator(0).integers(256, size=images.shape[1:])
    assert embed(images, **QUICK)[:, -1].argmax() == 7


@pytest.mark.parametrize("images", [NEW[:1], NEW[:3], np.zeros((20, 16, 16), np.uint8)])
def test_tiny_and_blank_piles_get_finite_numbers(images):
    rows = embed(images, **QUICK)
    assert len(rows) == len(images) and np.isfinite(rows).all()
