"""What a detector makes of absence, of variants, and of bad images among the good."""

import numpy as np
import pytest
from seeds import generator, shifted

from patchpool import PatchPoolAnomalyDetector

DOWN, ACROSS = np.mgrid[:48, :48]


def plates(count, seed, square=False, holes=3, spot=False):
    """Round or square plates with a row of holes, which lie a little differently each time."""
    rng, images = generator(seed), []
    for y, x in rng.uniform(23, 25, (count, 2)):
        reach = np.maximum if square else np.hypot
        image = np.where(reach(abs(DOWN - y), abs(ACROSS - x)) < 18, 170, 90)
        for hole in range(holes):
            image[np.hypot(DOWN - y, ACROSS - x + 10 - 10 * hole) < 3] = 90
        image[10:14, 22:26] -= 50 * spot
        images.append(rng.normal(image, 3))
    return np.array(images).astype(np.uint8)


def fitted(images, **more):
    return PatchPoolAnomalyDetector(size=96, n_jobs=1, random_state=shifted()).fit(images, **more)


def rejected(detector, images):
    return np.mean(detector.predict(images) == -1)


def test_a_small_new_lot_is_learned_while_a_run_of_flaws_and_dark_frames_are_not():
    lots = (
        plates(40, 0),
        plates(4, 1, spot=True),
        plates(2, 2) // 2,
        plates(30, 3),
        plates(6, 4, True),
    )
    with pytest.warns(UserWarning, match=r"2 good images \(image 44, image 45\) as dark"):
        detector = fitted(np.concatenate(lots))
    assert (
        rejected(detector, plates(20, 5)) <= 0.2 and rejected(detector, plates(20, 6, True)) <= 0.2
    )
    assert rejected(detector, plates(20, 7, spot=True)) == 1
    assert rejected(detector, plates(20, 8, holes=2)) >= 0.9
    assert detector.expected_["false_alarms"]["count"] >= 6  # It does not hide those it left out.


def test_print_that_is_missing_is_a_flaw_at_its_place():
    def labels(count, seed, bars=6):
        rng, images = generator(seed), np.full((count, 32, 96), 210.0)
        for image, (y, x) in zip(images, rng.integers(2, size=(count, 2)), strict=True):
            for left in range(8 + x, 8 + x + 14 * bars, 14):
                image[8 + y : 24 + y, left : left + 6] = 30
        return rng.normal(images, 3).astype(np.uint8)

    detector = PatchPoolAnomalyDetector(n_jobs=1, random_state=shifted()).fit(labels(40, 0))
    assert rejected(detector, labels(20, 1)) <= 0.2
    for found in detector.detect(labels(10, 2, bars=5)):
        assert found.anomalous and not found.unfamiliar and found.boxes[0].left > 64


def test_two_cameras_that_are_given_as_groups_do_not_blind_it():
    images = np.r_[plates(20, 0), plates(20, 1)[:, ::-1] // 2 + 20]
    with pytest.warns(
        UserWarning, match=r"20 good images \(image 20.* are dark. Such frames will pass"
    ):
        detector = fitted(images, groups=np.repeat(["left", "right"], 20))
    assert rejected(detector, plates(20, 2)) <= 0.2
    assert rejected(detector, plates(20, 3, spot=True)) == 1


@pytest.mark.parametrize("level", [0, 128])
def test_flat_images_pass_and_any_mark_on_them_does_not(level):
    images = np.full((9, 32, 32), level, np.uint8)
    detector = fitted(images)
    images[0, 10:16, 10:16] = 255
    assert detector.predict(images[:2]).tolist() == [-1, 1]
