"""Near copies are found, and parts that only look alike are left apart."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_files import noise, scene
from PIL import Image
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from seeds import generator

from patchpool.datasets import copies, read_dataset
from patchpool.datasets.copies import Known, copied_from, find_copies
from patchpool.images import as_images, survey
from patchpool.images.batches import load_all
from patchpool.images.fingerprints import fingerprints, signatures
from patchpool.model.memories import remember, seen_share


def known(images, classes=None):
    images = as_images(images)
    size = survey(images).resized(40, 40)
    pixels = load_all(images, size)
    classes = np.zeros(len(images), int) if classes is None else np.asarray(classes)
    return Known(fingerprints(pixels), signatures(pixels, size), classes)


def texture(seed, side=48):
    return np.asarray(Image.fromarray(noise(16, 16, 3, seed=seed)).resize((side, side)))


def saved_again(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=70)
    return np.asarray(Image.open(file))


CHANGES = {
    "flipped": np.fliplr,
    "turned": np.rot90,
    "brightened": lambda image: (image * 1.15 + 8).clip(0, 255).astype(np.uint8),
    "saved again": saved_again,
    "resized": lambda image: np.asarray(Image.fromarray(image).resize((37, 37))),
    "tilted": lambda image: np.asarray(Image.fromarray(image).rotate(12, Image.BILINEAR)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_joins_its_original_and_no_other(change):
    images = [texture(seed) for seed in range(30)]
    found = find_copies(known(images + [CHANGES[change](each) for each in images[:10]]), 2)
    assert found.tolist() == [*range(30), *range(10)]


def test_the_frames_of_a_panning_clip_are_one_set():
    frames = [
        texture(clip, 200)[:150, step : step + 150] for clip in range(4) for step in range(30)
    ]
    assert find_copies(known(frames), 1).tolist() == np.arange(4).repeat(30).tolist()


@pytest.mark.parametrize("kinds", [1, 2])
def test_parts_that_look_alike_stay_apart(kinds):
    classes = np.arange(80) % 2
    parts = [
        texture(each % kinds) // 2 + noise(48, 48, 3, seed=n) // 16
        for n, each in enumerate(classes)
    ]
    assert find_copies(known([*parts, np.fliplr(parts[0])], [*classes, 0]), 1).tolist() == [
        *range(80),
        0,
    ]


def test_flat_images_are_not_copies_of_each_other():
    images = [np.full((20, 20, 3), level, np.uint8) for level in range(9)] + [
        scene(seed=n) for n in range(30)
    ]
    assert len(set(find_copies(known(images), 1)[:9])) == 9


def unit_vectors(count, seed):
    points = generator(seed).normal(size=(count, 24)).astype(np.float32)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@given(st.integers(3, 40), st.integers(0, 99))
def test_the_spanning_tree_is_the_shortest(count, seed):
    points = unit_vectors(count, seed)
    best = minimum_spanning_tree(cdist(points, points))
    assert copies._spanning_tree(points, 1).sum() == pytest.approx(best.sum(), rel=1e-5)


def test_a_large_set_is_searched_in_leaves_alike_on_any_threads():
    points = unit_vectors(6000, 0)
    points = np.r_[points, points[:500] + unit_vectors(500, 1) / 20]
    images = Known(np.arange(6500), points, np.zeros(6500, int))
    found = find_copies(images, 2)
    assert np.mean(found[6000:] == found[:500]) > 0.99
    assert len(set(found[:6000])) == 6000
    assert (found == find_copies(images, 1)).all()


def test_test_images_are_traced_to_training_images():
    images = [texture(seed) for seed in range(30)]
    new = known([images[0], np.rot90(images[1]), texture(77)])
    assert copied_from(new, known(images), 1).tolist() == [True, True, False]


def test_a_sample_of_fingerprints_gives_the_share_that_was_seen():
    hashes = generator(0).integers(2**63, size=60_000).astype(np.uint64)
    remembered = remember(remember(None, hashes[:20_000]), hashes[20_000:40_000])
    assert len(remembered) < 5000
    assert seen_share(remembered, hashes[:2000]) == 1
    assert seen_share(remembered, hashes[20_000:]) == pytest.approx(0.5, abs=0.03)


def test_real_textures_do_not_collapse(shared_data):
    images, labels = read_dataset(shared_data / "steel-train.zip")
    assert find_copies(known(images, np.unique(labels, return_inverse=True)[1]), 2).max() > 590
