from dataclasses import replace

import numpy as np
import pytest
from seeds import generator

from patchpool.datasets.legend import UNLABELLED, MaskSurvey
from patchpool.images import as_images, survey
from patchpool.segmentation import settings
from patchpool.segmentation.crops import Crops
from patchpool.segmentation.examples import Example, share_out
from patchpool.segmentation.holding_out import choose_units, hold_out_blocks
from patchpool.tasks.regions.metrics import overlap_metrics, tallies_of

GREY = survey(as_images(np.zeros((1, 8, 8), np.uint8)))


@pytest.mark.parametrize("count", [3, 400, 10_000])
def test_examples_keep_to_their_memory_and_keep_a_rare_class(count):
    rng = generator(count)
    sizes = rng.integers(100, 4000, (count, 2))
    counts = np.c_[sizes.prod(axis=1), np.arange(count) == 2]
    quotas = share_out(MaskSurvey(None, counts, sizes, {}, []), GREY, 0, rng)
    assert quotas[2] and (quotas <= counts[:, 0]).all()
    wanted = min(settings.EXAMPLE_BYTES / 2, counts[:, 0].sum())
    assert 0.99 * wanted <= quotas.sum() <= wanted


@pytest.mark.parametrize("seed", range(20))
def test_every_class_is_left_to_learn_from(seed):
    rng = generator(seed)
    counts = rng.random((rng.integers(1, 30), 5)) < rng.random(5)
    chosen = choose_units(counts, np.zeros(len(counts)), 0.2, rng)
    assert (2 * np.delete(counts, chosen, 0).sum(axis=0) >= counts.sum(axis=0)).all()
    assert chosen or len(counts) < 2 or (counts & (counts.sum(axis=0) == 1)).any(axis=1).all()


def test_no_label_is_learned_near_a_held_out_block():
    places = np.arange(200 * 240).reshape(200, 240, 1)
    labels = generator().integers(2, size=(200, 240), dtype=np.uint8)
    (learning,), judged, _ = hold_out_blocks([Example(places, labels)], 2, 0.2, generator())
    assert len(judged.labels) > 3 and np.mean(learning.labels != UNLABELLED) > 0.5
    for image, mask in zip(judged.images, judged.labels, strict=True):
        rows, columns = np.divmod(image[mask.classes != UNLABELLED, 0].astype(int), 240)
        assert (labels[rows, columns] == mask.classes[mask.classes != UNLABELLED]).all()
        top, left = max(rows.min() - 8, 0), max(columns.min() - 8, 0)
        assert (learning.labels[top : rows.max() + 9, left : columns.max() + 9] == UNLABELLED).all()


@pytest.mark.parametrize(("symmetry", "ways"), [("none", 1), ("mirror", 2), ("right-angles", 8)])
def test_crops_turn_as_the_symmetry_allows_and_take_their_labels_along(symmetry, ways):
    rows, columns = np.indices((300, 300))
    labels = np.where((abs(rows - 150) < 5) & (abs(columns - 150) < 5), rows > 149, UNLABELLED)
    image = (rows + 0.3 * columns + 500 * (labels == 1)).astype(np.float32)[..., None]
    crops = Crops(
        [Example(image, labels.astype(np.uint8))],
        replace(GREY, dtype="float32"),
        2,
        symmetry,
        generator(),
    )
    pixels, marks = crops.draw(120, generator())
    slopes = np.array([np.median(np.diff(pixels, axis=a), axis=(1, 2, 3)) for a in (1, 2)])
    assert len(set(zip(*(slopes > 0), abs(slopes[0]) > abs(slopes[1]), strict=True))) == ways
    for own, mark in zip(pixels, marks, strict=True):
        assert own[mark == 1].min() > own[mark == 0].max()


def test_intervals_over_images_hold_the_truth_about_as_often_as_they_say():
    rng = generator()
    hard = rng.uniform(0.02, 0.4, (4000, 1, 1))
    confusions = rng.poisson(np.array([[900, 0], [0, 100]]) + hard * [[0, 200], [100, 0]])
    tallies = np.array(list(map(tallies_of, confusions)))
    true = overlap_metrics(tallies, np.arange(4000), ["a", "b"])["mean_iou"]
    found = [overlap_metrics(own, np.arange(10), ["a", "b"]) for own in np.split(tallies, 400)]
    assert 0.9 < np.mean([m["interval"][0] <= true <= m["interval"][1] for m in found]) < 0.99


def test_figures_of_a_worked_example():
    confusions = np.array([[[6, 2, 0], [0, 2, 0], [0, 0, 0]], [[5, 0, 0], [1, 4, 0], [0, 0, 0]]])
    found = overlap_metrics(np.array(list(map(tallies_of, confusions))), np.arange(2), list("abc"))
    own = [found["by_class"]["b"][name] for name in ("iou", "dice", "area_error", "area_bias")]
    assert own == pytest.approx([6 / 9, 12 / 15, 3 / 7, 1 / 7])
    assert found["by_class"]["c"]["iou"] is None
    assert found["mean_iou"] == pytest.approx((11 / 14 + 6 / 9) / 2)


@pytest.mark.parametrize(("images", "least"), [(1, 0.025), (2, 0.158), (20, 0.832)])
def test_a_few_perfect_images_do_not_promise_perfection(images, least):
    tallies = np.array([tallies_of(np.diag([5, 9]))] * images)
    found = overlap_metrics(tallies, np.arange(images), ["a", "b"])
    assert found["interval"] == pytest.approx([least, 1], abs=1e-3)
    assert found["by_class"]["a"]["iou_interval"] is None
