import pickle
from dataclasses import replace

import numpy as np
import pytest
from discs import briefly, discs
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import label
from seeds import generator, shifted
from sklearn.base import clone
from sklearn.metrics import jaccard_score

from patchpool import DataError, ModelFileError, OptionError, PatchPoolSegmenter, evaluate, load
from patchpool.model import outlining, storage
from patchpool.network.layers import Maps
from patchpool.segmentation import settings

IMAGES, MASKS = discs(10)
NEW, TRUE = discs(4, (65, 101), seed=1)


def fit(images=IMAGES, masks=MASKS, steps=60, groups=None, **parameters):
    with briefly(steps):
        return PatchPoolSegmenter(random_state=shifted(), **parameters).fit(images, masks, groups)


@pytest.fixture(scope="module")
def fitted():
    return fit(classes=["ground", "disc", "bar"], steps=120)


def test_it_outlines_new_images_of_another_size(fitted):
    found = fitted.predict(NEW)
    assert found.shape == TRUE.shape
    overlap = jaccard_score(TRUE.ravel(), found.ravel(), average="macro")
    assert overlap > 0.95 and fitted.score(NEW, TRUE) == pytest.approx(overlap)
    assert fitted.expected_["images"] == 2 and fitted.expected_["mean_iou"] > 0.9


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (17, 5), (16, 16)])
def test_an_image_may_be_tiny(fitted, shape):
    (chances,) = fitted.predict_proba([image := NEW[0, : shape[0], : shape[1]]])
    assert_allclose(chances.sum(axis=2), np.ones(shape), rtol=1e-5)
    assert_array_equal(chances.argmax(axis=2), fitted.predict([image])[0])


@pytest.mark.parametrize("shrink", [0, 1])
def test_tiles_give_exactly_what_the_whole_image_does(fitted, monkeypatch, shrink):
    model = replace(fitted.model_, encoder=replace(fitted.model_.encoder, shrink=shrink))
    shape = (4 * outlining.reach(model) + 37, 4 * outlining.reach(model) + 70)
    pixels = generator().integers(256, size=(*shape, 1), dtype=np.uint8)
    whole = outlining.probabilities(model, pixels, Maps())
    monkeypatch.setattr(outlining, "_TILE_VALUES", 1)
    assert len(list(outlining.tiles(model, *shape))) == 4
    assert_array_equal(outlining.probabilities(model, pixels, Maps()), whole)


def test_objects_are_counted_and_measured_in_real_units(fitted):
    measuring = pickle.loads(pickle.dumps(fitted)).set_params(pixel_size="0.5mm", min_area="5mm2")
    for row, mask in zip(measuring.measure(NEW), TRUE, strict=True):
        own = [each for each in row["objects"] if each["class"] == "disc"]
        assert row["counts"]["disc"] == len(own) == label(mask == 1)[1]
        assert row["areas"]["disc"] == pytest.approx(np.sum(mask == 1) / 4, rel=0.05)
        assert row["areas"]["disc"] == pytest.approx(sum(each["area"] for each in own))
        assert all(6 < each["length"] < 8 and each["score"] > 0.8 for each in own)
    assert not (measuring.set_params(min_area="50mm2").predict(NEW) == 1).any()


def test_the_model_depends_on_neither_threads_nor_saving(tmp_path):
    for threads in (1, 3):
        (own := fit(steps=4, n_jobs=threads, min_area=3)).save(tmp_path / str(threads))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()
    assert_array_equal(load(tmp_path / "1").predict_proba(NEW), own.predict_proba(NEW))
    assert load(tmp_path / "1").min_area == clone(own).min_area == 3


def test_strokes_on_one_deep_image_of_many_bands_are_judged_by_blocks():
    (image,), (mask,) = discs(1, (160, 200), radius=16)
    gains = generator().uniform(4, 16, 20)
    strokes = np.where(np.indices(mask.shape).sum(axis=0) % 9 < 2, mask + 1, 0).astype(np.uint8)
    own = fit([cube := (image[..., None] * gains).astype(np.uint16)], [strokes], 200, unlabelled=0)
    assert own.expected_["blocks"] and own.classes_.tolist() == [1, 2, 3]
    assert np.mean(own.predict([cube])[0] == mask + 1) > 0.98


def test_blocks_are_judged_in_the_bands_that_were_chosen():
    cube = np.dstack([np.zeros_like(IMAGES[0])] * 3 + [IMAGES[0]] * 2)
    assert fit([cube], MASKS[:1], bands=(4, 5), steps=120).expected_["pixel_accuracy"] > 0.8


def test_the_estimate_is_of_whole_groups():
    """Each group has its own meaning for a shade, so a fair estimate is a poor one."""
    masks = np.r_[MASKS[:5] == 1, MASKS[5:] == 2]
    assert fit(masks=masks, groups=np.arange(10) // 5, steps=40).expected_["mean_iou"] < 0.5


def test_large_objects_are_outlined_from_a_smaller_image(monkeypatch):
    monkeypatch.setattr(settings, "LEAST_SIDE", 32)
    large = [each.repeat(5, 1).repeat(5, 2) for each in (IMAGES[:5], MASKS[:5], NEW, TRUE)]
    own = fit(*large[:2])
    assert own.model_.encoder.shrink == 1 and own.score(*large[2:]) > 0.93
    assert fit(steps=2).model_.encoder.shrink == 0


def test_training_images_are_recognised(fitted):
    with pytest.warns(UserWarning, match="trained on 100%"):
        assert evaluate(fitted, IMAGES, MASKS).metrics["duplicates"] == len(IMAGES)


@pytest.mark.parametrize(
    ("masks", "parameters", "error", "says"),
    [
        (MASKS[:9], {}, DataError, "10 images and 9 masks"),
        (MASKS[:, :60], {}, DataError, "88×60 pixels, but its image is 88×72"),
        (MASKS[:, :60], {"skip_unreadable": True}, DataError, "88×60 pixels"),
        (MASKS, {"min_area": "1mm2"}, OptionError, "needs `pixel_size`"),
        (MASKS, {"preset": "paper"}, OptionError, "auto, fast, accurate"),
    ],
)
def test_bad_input_is_named(masks, parameters, error, says):
    with pytest.raises(error, match=says):
        fit(masks=masks, **parameters)


def test_no_change_to_a_files_layers_reaches_the_kernels(fitted):
    """They check no bounds, so a file must be refused or else be safe to run."""
    rng, refused = generator(), 0
    for _ in range(150):
        record, arrays = storage.stored(fitted.model_)
        record["layers"] = layers = [dict(each) for each in record["layers"]]
        layer, other = rng.choice(layers, 2)
        key = rng.choice(list(layer))
        layer[key] = [other.get(key), other["name"], "pixels0", 2, 7, None][rng.integers(6)]
        try:
            model = storage._build(record, arrays)
        except (ValueError, LookupError, ModelFileError):
            refused += 1
            continue
        assert outlining.outline(model, NEW[0, ..., None], Maps()).classes.shape == NEW[0].shape
    assert 100 < refused < 150


@pytest.mark.slow
def test_a_cluster_gives_the_same_model_and_answers():
    distributed = pytest.importorskip("distributed")
    alone = fit(steps=20)
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.Client(n_workers=1, dashboard_address=None, **local) as client:
        shared = fit(steps=20, scheduler=client)
        assert shared.expected_ == alone.expected_
        assert_array_equal(shared.predict_proba(NEW), alone.predict_proba(NEW))
        assert shared.measure(NEW) == alone.measure(NEW)
