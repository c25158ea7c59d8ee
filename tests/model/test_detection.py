"""The detector's arithmetic, beside plain definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.stats import binom
from seeds import generator
from sklearn.metrics import average_precision_score, roc_auc_score

from patchpool import OptionError
from patchpool.anomaly.folds import deal
from patchpool.evaluation.localisation import pixel_counts, pixel_metrics
from patchpool.features.alignment import turned
from patchpool.images.objects import PixelSize, measure_objects
from patchpool.images.placement import Box, Placement, find_regions
from patchpool.model.mixture import Mixture
from patchpool.stats.curves import against_the_rest, roc_area
from patchpool.stats.thresholds import (
    confirmed_rate,
    few_strays,
    images_to_confirm,
    score_for_false_alarms,
)
from patchpool.tasks.anomalies.regions import find_hills, without_specks

SEEDS = st.integers(0, 999)


@given(SEEDS)
def test_areas_are_scikit_learns_even_with_ties(seed):
    rng = generator(seed)
    positive, scores = np.r_[True, False, rng.random(20) < 0.4], rng.integers(6, size=22)
    assert roc_area(positive, scores) == pytest.approx(roc_auc_score(positive, scores))
    assert against_the_rest(positive, positive, scores)["average_precision"] == pytest.approx(
        average_precision_score(positive, scores)
    )


def test_a_perfect_ranking_has_an_average_precision_of_exactly_one():
    for count in range(1, 200):
        positive = np.arange(200) < count
        assert against_the_rest(positive, positive, -np.arange(200))["average_precision"] == 1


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


@pytest.mark.parametrize("count", [8, 10, 20])
def test_few_scores_give_the_false_alarms_asked_for_and_seldom_a_stray(count):
    samples = generator(0).gumbel(size=(1000, count))
    limits = np.array([score_for_false_alarms(each, 0.01) for each in samples])
    assert 0.004 < np.mean(1 - np.exp(-np.exp(-limits))) < 0.02
    assert np.mean([few_strays(each).any() for each in samples]) < 0.025
    assert all(few_strays(np.r_[100, each[1:]])[0] for each in samples[:50])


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
    np.testing.assert_allclose(turned(image, pose, image.shape)[..., 0], expected, atol=1e-4)


def test_boxes_are_in_the_images_own_pixels_and_the_worst_comes_first():
    heat = np.zeros((10, 20))
    heat[1:3, 2:5], heat[6:9, 14:18], heat[8, 1] = 4, 5, 2.5
    boxes = find_regions(heat, 0, 3, Placement((300, 500), Box(100, 50, 300, 150)))
    np.testing.assert_allclose(boxes, [(240, 110, 280, 140), (120, 60, 150, 80)], atol=2)


@pytest.mark.parametrize("dusty", [0.02, 0.05])
def test_good_parts_that_often_score_high_all_count_towards_the_limit(dusty):
    def draw(count):
        return rng.gumbel(size=count) + (rng.random(count) < dusty) * rng.uniform(15, 40, count)

    rng = generator(0)
    limits = [score_for_false_alarms(draw(2000), 0.01) for _ in range(20)]
    assert 0.007 < np.mean(draw(20_000)[:, None] > limits) < 0.013


@given(st.integers(0, 9), st.sampled_from([0.001, 0.01, 0.2]))
def test_the_images_that_confirm_a_rate_are_the_fewest(errors, share):
    count = images_to_confirm(share, errors)
    assert binom.cdf(errors, count, share) <= 0.05 < binom.cdf(errors, count - 1, share)
    assert confirmed_rate(errors, count) <= share < confirmed_rate(errors, count - 1)


@given(SEEDS, st.integers(8, 150), st.integers(4, 20), st.integers(1, 60))
def test_every_fold_leaves_some_of_every_variant_to_learn_from(seed, common, rare, group_size):
    variants, singles = np.repeat([0, 1], [common, rare]), np.arange(common + rare)
    groups = singles // group_size
    folds = deal(variants, (groups, singles), seed)
    assert set(folds) == set(range(folds.max() + 1))
    assert all(len(set(folds[variants == each])) >= 2 for each in (0, 1))
    if group_size <= 0.4 * common:
        assert all(len(set(folds[:common][groups[:common] == each])) <= 1 for each in groups)


@given(SEEDS)
def test_objects_are_measured_as_their_pixels_say(seed):
    labels = generator(seed).integers(3, size=(7, 11)) * (generator(seed + 1).random((7, 11)) < 0.4)
    labels[0, :2], labels[-1, -2:] = 1, 2
    for number, found in enumerate(measure_objects(labels, [5, 4], PixelSize.of("0.5mm")), 1):
        points = np.argwhere(labels == number)[:, ::-1]
        assert found.box == (*points.min(axis=0), *points.max(axis=0) + 1)
        assert (found.x, found.y) == pytest.approx(points.mean(axis=0) + 0.5)
        assert (found.area, found.unit, found.score) == (len(points) / 4, "mm", 6 - number)
        assert found.length == pytest.approx((pdist(points).max() + 1) / 2)


@pytest.mark.parametrize("area", [50, "50", "50 px", "0.5mm2", "0.5 mm²", "5e5µm^2", "0.005cm2"])
def test_an_area_is_read_in_pixels_or_in_any_unit(area):
    assert PixelSize.of("0.1mm").pixels_in(area) == pytest.approx(50)


@pytest.mark.parametrize("text", ["", "-1", "nan", "1e999", "1.2.3mm", "3 furlongs", True])
def test_a_size_that_means_nothing_is_refused(text):
    with pytest.raises(OptionError, match="pixel_size"):
        PixelSize.of(text)
    with pytest.raises(OptionError, match="min_area"):
        PixelSize.of("1mm").pixels_in(text)


@given(SEEDS, st.floats(0.1, 6))
def test_passing_specks_leaves_exactly_the_larger_flaws(seed, least):
    cells = 30 * ndimage.gaussian_filter(generator(seed).normal(size=(12, 16)), 1).astype("f4")
    threshold = float(np.quantile(cells, 0.9))
    hills = find_hills(cells, threshold)
    large = hills.peaks[hills.areas(cells) >= least]
    highest = without_specks(cells, threshold, least).max()
    assert highest == large.max() if len(large) else highest <= threshold
