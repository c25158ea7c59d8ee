"""Numbering, parting, measuring and dropping the objects in a mask."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from seeds import generator

from patchpool.images.objects import PixelSize, drop_specks, measure_objects, number_objects
from patchpool.images.touching import _flood

EIGHT = np.ones((3, 3))


def oval(x, y, long, short, angle=0.0, side=160):
    rows, columns = np.mgrid[:side, :side]
    turned = (columns - x + 1j * (rows - y)) * np.exp(1j * angle)
    return (turned.real / long) ** 2 + (turned.imag / short) ** 2 <= 1


def parts(inside, **options):
    labels, count = number_objects(inside, split_touching=True, **options)
    assert labels.dtype == np.int32 and np.array_equal(labels > 0, inside)
    assert np.unique(labels[inside]).tolist() == list(range(1, count + 1))
    return count


@pytest.mark.parametrize("seed", range(5))
def test_objects_are_connected_by_corners_and_specks_are_dropped(seed):
    inside = generator(seed).random((31, 23)) < 0.3
    plain, count = ndimage.label(inside, EIGHT)
    kept = [number for number in range(1, count + 1) if (plain == number).sum() >= 3]
    labels, count = number_objects(inside, least_pixels=3)
    assert count == len(kept)
    assert np.array_equal(labels, ndimage.label(np.isin(plain, kept), EIGHT)[0])
    labels, _ = number_objects(ndimage.binary_dilation(inside), least_pixels=9, split_touching=True)
    assert np.bincount(labels.ravel())[1:].min() >= 9


@pytest.mark.parametrize("radius", [5, 11, 24])
def test_discs_that_touch_are_parted_at_any_scale(radius):
    first = generator(radius).uniform(0, 2 * np.pi)
    centres = 80 + 80j + 1.03 * radius * np.exp(1j * (first + np.arange(3) * 2 * np.pi / 3))
    clump = np.any([oval(at.real, at.imag, radius, radius) for at in centres], axis=0)
    assert (number_objects(clump)[1], parts(clump)) == (1, 3)


def test_ovals_and_long_thin_objects_stay_whole():
    rng = generator()
    for short in rng.uniform(2, 18, 30):
        x, y, stretch, angle = rng.uniform([79, 79, 1, 0], [81, 81, 4, np.pi])
        assert parts(oval(x, y, short * stretch, short, angle)) == 1
    rows, columns = np.mgrid[:60, :400]
    assert parts(abs(rows - 30 - 15 * np.sin(columns / 30)) < 4 + 1.5 * np.sin(columns / 9)) == 1
    assert parts(oval(80, 80, 50, 50) & ~oval(80, 80, 42, 42)) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 5)])
def test_empty_and_full_masks(shape):
    assert (parts(np.zeros(shape, bool)), parts(np.ones(shape, bool))) == (0, 1)
    assert measure_objects(np.zeros(shape, int), [], PixelSize()) == []
    assert not drop_specks(np.ones(shape, np.uint8), 100).any()


@pytest.mark.parametrize("seed", range(5))
def test_measures_agree_with_plain_ones_even_for_scattered_objects(seed):
    rng = generator(seed)
    labels = rng.choice([1, 2, 5], (19, 11)) * (rng.random((19, 11)) < 0.15)
    found = measure_objects(labels, np.arange(1, 6), PixelSize())
    assert [each.score for each in found] == np.unique(labels)[1:].tolist()
    for each in found:
        points = np.argwhere(labels == each.score)[:, ::-1]
        assert tuple(each.box) == (*points.min(0), *points.max(0) + 1)
        plain = *points.mean(0) + 0.5, len(points), pdist(points).max(initial=0) + 1
        assert each[1:5] == pytest.approx(plain)


def test_a_speck_takes_the_commonest_class_around_it():
    classes = np.zeros((9, 12), np.uint8)
    classes[:, 5:], classes[0, 0], classes[8, 11] = 2, 255, 0
    wanted = classes.copy()
    classes[1, 2], classes[4:6, 5:7], classes[1:4, 8:11], classes[2, 9] = 2, 1, 3, 1
    assert np.array_equal(drop_specks(classes, 9), wanted)
    assert classes[1, 2] == 2


@pytest.mark.parametrize("seed", range(5))
def test_no_speck_is_left_and_nothing_else_changes(seed):
    classes = generator(seed).integers(0, 4, (25, 30), np.uint8).T
    cleaned = drop_specks(classes, 6)
    assert not cleaned[classes == 0].any()
    for value in (1, 2, 3):
        large = number_objects(classes == value, least_pixels=6)[0] > 0
        assert (cleaned[large] == value).all()
        left = cleaned == value
        assert number_objects(left)[1] == number_objects(left, least_pixels=6)[1]


def plain_flood(depth, share, pixels, least):
    """Give each pixel its object's peak. Objects are relabelled whole, with no forest of links."""
    order = sorted(map(tuple, np.argwhere(depth > 0).tolist()), key=lambda at: -depth[at])
    steps = [(0, -1), (0, 1), (-1, 0), (1, 0), *product((-1, 1), repeat=2)]
    peaks = {}
    for at in order:
        slopes = {
            other: (depth[other] - depth[at]) / np.hypot(*step)
            for step in steps
            if (other := (at[0] + step[0], at[1] + step[1])) in peaks
        }
        peaks[at] = peaks[max(slopes, key=slopes.get)] if slopes else at
        for other in slopes:
            high, low = sorted([peaks[at], peaks[other]], key=order.index)
            is_neck = depth[low] - depth[at] >= max(share * depth[low], pixels)
            if high != low and not (is_neck and depth[low] >= least):
                peaks = {each: high if peak == low else peak for each, peak in peaks.items()}
    return order, [order.index(peaks[at]) for at in order]


@pytest.mark.parametrize("rule", [(0.1, 0.8, 2.1), (0.4, 0.0, 0.0), (0.0, 0.3, 3.5)])
@pytest.mark.parametrize("seed", range(3))
def test_the_watershed_is_its_plain_twin(seed, rule):
    discs = generator(seed).uniform([0, 0, 2], [31, 23, 6], (9, 3))
    inside = np.any([oval(x, y, radius, radius)[:23, :31] for x, y, radius in discs], axis=0)
    depth = np.pad(ndimage.distance_transform_edt(inside).astype(np.float32), 1)
    order, peaks = plain_flood(depth, *rule)
    flat = np.ravel_multi_index(np.transpose(order), depth.shape)
    assert _flood(depth.ravel(), flat, depth.shape[1], *rule).tolist() == peaks
