"""The detector's arithmetic, beside plain definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from seeds import generator
from sklearn.metrics import average_precision_score, roc_auc_score

from patchpool.evaluation.localisation import pixel_counts, pixel_metrics
from patchpool.features.alignment import turned
from patchpool.images.placement import Box, Placement, find_regions
from patchpool.model.mixture import Mixture
from patchpool.stats.curves import average_precision, roc_area
from patchpool.stats.thresholds import score_for_false_alarms

SEEDS = st.integers(0, 999)


@given(SEEDS)
def test_areas_are_scikit_learns_even_with_ties(seed):
    rng = generator(seed)
    positive, scores = np.r_[True, False, rng.random(20) < 0.4], rng.integers(6, size=22)
    assert roc_area(positive, scores) == pytest.approx(roc_auc_score(positive, scores))
    assert average_precision(positive, scores) == pytest.approx(
        average_precision_score(positive, scores)
    )


def test_pixel_auroc_counts_pixels_and_aupro_counts_flaws():
    mask = np.zeros((60, 60), bool)
    mask[:20, :20] = mask[40:42, 40:42] = True
    heat = generator(0).random(mask.shape)
    heat[:20, :20], heat[40:42, 40:42] = 2, -1
    found = pixel_metrics(pixel_counts(heat, mask))
    assert found == pytest.approx(
        {"pixel_auroc": roc_auc_score(mask.ravel(), heat.ravel()), "aupro": 0.5}
    )


@pytest.mark.parametrize("count", [30, 600])
def test_the_limit_gives_about_the_false_alarms_asked_for_despite_strays(count):
    samples = generator(0).gumbel(size=(200, count))
    samples[:, :2] += 40
    limits = np.array([score_for_false_alarms(each, 0.01) for each in samples])
    assert 0.004 < np.mean(1 - np.exp(-np.exp(-limits))) < 0.02


@given(SEEDS, st.sampled_from([4, 12, 36]), st.integers(1, 5))
def test_distances_are_mahalanobis_to_the_nearest_centre(seed, axes, clusters):
    rng = generator(seed)
    points, centres, places = (
        rng.standard_normal(shape, np.float32)
        for shape in ((9, axes), (clusters, axes + 2), (9, 2))
    )
    factors = rng.normal(size=(clusters, axes * (axes + 1) // 2)).astype(np.float16)
    mixture = Mixture(centres, places, factors, np.float32(1), np.float32(2))
    nearest = np.linalg.norm(np.c_[points, places][:, None] - centres, axis=2).argmin(axis=1)
    whitened = np.einsum("ci,cij->cj", points - centres[nearest, :-2], mixture.whitening[nearest])
    np.testing.assert_allclose(
        mixture.distances(points), (np.linalg.norm(whitened, axis=1) - 1) / 2, atol=1e-4
    )


@given(SEEDS, st.integers(1, 9), st.integers(1, 9))
def test_turning_is_bilinear_with_repeated_edges(seed, height, width):
    rng = generator(seed)
    image, pose = rng.random((height, width, 1), np.float32), rng.normal(size=(2, 3))
    middle = (np.array([height, width]) - 1) / 2
    expected = ndimage.affine_transform(
        image[..., 0],
        pose[:, :2],
        pose[:, 2] + middle - pose[:, :2] @ middle,
        order=1,
        mode="nearest",
    )
    np.testing.assert_allclose(turned(image, pose)[..., 0], expected, atol=1e-4)


def test_boxes_are_in_the_images_own_pixels_and_the_worst_comes_first():
    heat = np.zeros((10, 20))
    heat[1:3, 2:5], heat[6:9, 14:18], heat[8, 1] = 4, 5, 2.5
    boxes, _ = find_regions(heat, 0, 3, Placement((300, 500), Box(100, 50, 300, 150)))
    np.testing.assert_allclose(boxes, [(240, 110, 280, 140), (120, 60, 150, 80)], atol=2)
