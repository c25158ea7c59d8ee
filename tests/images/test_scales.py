"""Any depth trains alike, and input on another scale is converted or refused."""

import warnings

import numpy as np
import pytest
import tifffile
from image_files import difference, failures, format_of, loaded, noise, scene
from synthetic import stripes

from patchpool import PatchPoolClassifier
from patchpool.errors import DataError

BYTES = np.stack([scene(12, 12, seed) for seed in range(12)])
COUNTS = BYTES // 15  # As small as the values of scikit-learn's digits
FORMS = {
    "bytes": BYTES,
    "int64": BYTES.astype(np.int64),
    "float bytes": BYTES.astype(np.float32),
    "unit": BYTES / 255,
    "centred": BYTES / 127.5 - 1,
    "12-bit": BYTES * np.uint16(16),
    "16-bit": BYTES * np.uint16(257),
    "signed": BYTES * np.int16(8) - 1000,
}
SMALL_FORMS = {
    "bytes": COUNTS,
    "floats": COUNTS.astype(float),
    "unit": COUNTS / 17,
    "stretched": COUNTS * np.uint8(15),
}


def working(X, pixel_format, **options):
    return pixel_format.to_working(loaded(X, pixel_format, **options))


@pytest.mark.parametrize("name", FORMS)
def test_every_depth_reaches_the_working_range(name):
    result = working(FORMS[name], format_of(FORMS[name]))
    assert result.dtype == np.float32
    assert difference(result, BYTES).max() < 1.1


def test_dark_bytes_over_255_are_multiplied_by_255():
    assert format_of((BYTES // 5) / np.float32(255)).gain == (255, 255, 255)


def assert_right_or_refused(trained, given):
    pixel_format = format_of(trained)
    expected = working(trained, pixel_format)
    refused = failures(given, pixel_format)
    assert all("another scale" in line and "`input_range`" in line for line in refused.values())
    for position in set(range(len(given))) - set(refused):
        assert difference(working(given[[position]], pixel_format), expected[[position]]).max() < 1


@pytest.mark.parametrize("given", FORMS)
@pytest.mark.parametrize("trained", ["bytes", "float bytes", "unit", "12-bit", "16-bit"])
def test_another_scale_is_right_or_refused(trained, given):
    assert_right_or_refused(FORMS[trained], FORMS[given])


@pytest.mark.parametrize("given", SMALL_FORMS)
@pytest.mark.parametrize("trained", ["floats", "unit"])
def test_small_counts_are_right_or_refused(trained, given):
    assert_right_or_refused(SMALL_FORMS[trained], SMALL_FORMS[given])


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (BYTES, FORMS["unit"]),
        (BYTES, FORMS["16-bit"]),
        (BYTES, FORMS["float bytes"]),
        (FORMS["unit"], BYTES),
        (FORMS["16-bit"], BYTES),
        (FORMS["12-bit"], FORMS["12-bit"].astype(float)),
        (COUNTS, SMALL_FORMS["floats"]),
        (SMALL_FORMS["floats"], COUNTS),
    ],
)
def test_scales_that_leave_no_doubt_are_converted(trained, given):
    pixel_format = format_of(trained)
    assert difference(working(given, pixel_format), working(trained, pixel_format)).max() < 1e-3


def test_a_stated_range_is_obeyed():
    deep, shallow = format_of(FORMS["12-bit"]), format_of(BYTES)
    assert "uint16, 0 to 4095" in failures(BYTES, deep)[0]
    assert difference(working(BYTES, deep, input_range=(0, 255)), BYTES).max() < 0.1
    np.testing.assert_array_equal(loaded(FORMS["centred"], shallow, input_range=(-1, 1)), BYTES)
    stated = format_of(COUNTS, input_range=(0, 17))
    np.testing.assert_allclose(working(COUNTS, stated, input_range=(0, 17)), COUNTS * 15.0)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("trained", FORMS)
def test_a_black_frame_is_no_error(trained, dtype):
    assert not loaded(np.zeros((1, 5, 5, 3), dtype), format_of(FORMS[trained])).any()


def test_each_image_is_judged_alone():
    mixed = np.stack([BYTES[0] / 255, BYTES[0], BYTES[0] * 16.0])
    pixel_format = format_of(BYTES)
    assert list(failures(mixed, pixel_format)) == [2]
    np.testing.assert_array_equal(loaded(mixed[:2], pixel_format), BYTES[[0, 0]])


def test_a_hot_pixel_is_no_other_scale():
    frame = FORMS["12-bit"][:1].copy()
    frame[0, 0, 0] = 65535
    assert loaded(frame, format_of(FORMS["12-bit"])).max() == 65535


def test_training_accepts_its_own_dark_images():
    pixel_format, dark = format_of(FORMS["12-bit"]), FORMS["12-bit"][:1] // 100
    assert failures(dark, pixel_format)
    np.testing.assert_array_equal(loaded(dark, pixel_format, training=True), dark)


def test_bands_on_different_scales_each_fill_the_range():
    tiles = noise(20, 8, 8, 5) * np.array([1e-4, 1, 300, 1, 0]) + [0, 0, 0, 5000, 7]
    tiles[3, 0, 0, 1] = 1e3
    result = working(tiles, format_of(tiles))
    assert difference(result[4:, ..., :4], noise(20, 8, 8, 5)[4:, ..., :4]).max() < 2
    assert not result[..., 4].any()


def test_bytes_and_sixteen_bits_train_together():
    mixed = [*BYTES[:8], *FORMS["16-bit"][8:]]
    assert difference(working(mixed, format_of(mixed), training=True), BYTES).max() < 1e-3


@pytest.mark.parametrize("value", [0.0, -3.0, 1e20])
def test_constant_images_have_a_usable_format(value):
    flat = np.full((2, 6, 6), value)
    assert np.isfinite(working(flat, format_of(flat))).all()


@pytest.mark.parametrize("name", ["12-bit", "unit", "signed"])
@pytest.mark.parametrize("spoilt", [np.s_[3, 5, 5], np.s_[3]])
def test_one_far_brighter_image_does_not_set_the_scale(name, spoilt):
    clean, mixed = np.delete(FORMS[name], 3, axis=0), FORMS[name].copy()
    mixed[spoilt] = 32_000
    wanted, found = format_of(clean), format_of(mixed)
    assert (found.scale.low, found.scale.high) == (wanted.scale.low, wanted.scale.high)
    assert difference(working(clean, found), working(clean, wanted)).max() < 1
    assert not failures(mixed, found)


@pytest.mark.parametrize("fault", ["hot pixel", "full range"])
def test_training_is_not_misled_by_one_tiff_of_full_range(tmp_path, fault):
    images, labels = stripes(10)
    twelve_bit = images * np.uint16(16)
    paths = [tmp_path / f"{number}.tif" for number in range(len(images))]
    for path, image in zip(paths, twelve_bit, strict=True):
        tifffile.imwrite(path, image)
    odd = twelve_bit[7] * np.uint16(16 if fault == "full range" else 1)
    odd[5, 5] = 65535
    tifffile.imwrite(paths[7], odd)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = PatchPoolClassifier(preset="fast", atoms=8, holdout=0).fit(paths, labels)
    assert any("7.tif) lie far" in str(each.message) for each in caught) == (fault == "full range")
    expected = model.predict_proba(twelve_bit)
    assert len(model.predict(paths)) == len(paths)
    if fault == "hot pixel":
        with pytest.raises(DataError, match="another scale"):
            model.predict(twelve_bit * np.uint16(16))
    stated = model.set_params(input_range=(0, 4095)).predict_proba(twelve_bit)
    assert np.allclose(stated, expected)
