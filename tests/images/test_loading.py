"""Bands, sizes and the pixel format."""

import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from image_files import difference, failures, format_of, loaded, noise, save, scene, write_tree
from PIL import Image

from patchpool.errors import ModelFileError, OptionError
from patchpool.images import PixelFormat, as_images, is_grey, resize_pixels, resizing
from patchpool.model.prediction import stream_predictions
from patchpool.model.storage import load_model
from patchpool.shards import open_executor

sides = st.integers(1, 40)
DOCS = Path(__file__).parents[2] / "docs" / "inputs.md"


@given(st.tuples(st.integers(1, 4), sides, sides, st.sampled_from([1, 2, 3])), sides, sides)
@example((2, 133, 90, 3), 37, 50)  # Two whole strips of rows, and one too short to turn in vectors.
@example((1, 150, 17, 1), 200, 33)
def test_resizing_a_batch_is_pillow_on_each_band(shape, height, width):
    for pixels in (noise(*shape), noise(*shape) / np.float32(255)):
        resized = resize_pixels(pixels, height, width)
        for image, band in np.ndindex(shape[0], shape[3]):
            plane = Image.fromarray(pixels[image, ..., band].copy())
            plane = plane.resize((width, shape[1]), Image.Resampling.BILINEAR)
            expected = np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR))
            np.testing.assert_array_equal(resized[image, ..., band], expected, strict=True)


def test_resizing_in_strips_changes_nothing(monkeypatch):
    pixels = noise(3, 50, 40, 3)
    expected = resize_pixels(pixels, 17, 23)
    monkeypatch.setattr(resizing, "_STRIP_VALUES", 500)
    np.testing.assert_array_equal(resize_pixels(pixels, 17, 23), expected)


@given(sides, sides, sides, sides, st.sampled_from([1, 2]))
def test_flips_commute_with_resizing(old_height, old_width, height, width, axis):
    pixels = noise(2, old_height, old_width, 3)
    flipped = resize_pixels(np.flip(pixels, axis), height, width)
    np.testing.assert_array_equal(flipped, np.flip(resize_pixels(pixels, height, width), axis))


def test_resizing_keeps_sixteen_bits():
    assert (resize_pixels(np.full((1, 9, 7, 2), 40001, np.uint16), 4, 12) == 40001).all()


def test_ready_bytes_are_not_copied():
    pixels = noise(4, 8, 8, 3)
    assert np.shares_memory(loaded(pixels, format_of(pixels)), pixels)


@pytest.mark.parametrize("size", [(12, 16), (7, 20)])
def test_every_form_gives_the_same_pixels(tmp_path, size):
    pixels = noise(3, 12, 16, 3)
    paths = [save(tmp_path / f"{i}.png", image) for i, image in enumerate(pixels)]
    pixel_format = format_of(pixels).resized(*size)
    expected = loaded(pixels, pixel_format)
    for form in (paths, list(pixels), list(map(Image.fromarray, pixels)), pixels.astype(int)):
        np.testing.assert_array_equal(loaded(form, pixel_format), expected, strict=True)
    assert format_of(paths) == format_of(pixels)


def test_the_working_size_is_the_median():
    pixel_format = format_of([noise(*size) for size in [(8, 300), (20, 30), (900, 10)]])
    assert (pixel_format.height, pixel_format.width) == (20, 30)


def test_the_survey_is_not_fooled_by_a_period():
    assert format_of([noise(6, 6), noise(6, 6, 3)] * 400).bands == 3


def test_grey_and_colour_mix():
    grey, colour = noise(8, 8), noise(8, 8, 3)
    pixels = loaded([grey, colour], format_of([grey, grey, grey, colour]))
    np.testing.assert_array_equal(pixels, [np.dstack([grey] * 3), colour])
    luma = np.asarray(Image.fromarray(colour).convert("L"))
    for form in (colour, colour / 255):
        np.testing.assert_array_equal(loaded([form], format_of([grey]))[0, ..., 0], luma)
    assert (
        difference(loaded([colour / 255], format_of([grey / 255]))[0, ..., 0] * 255, luma).max()
        < 0.6
    )


def test_grey_saved_as_colour_can_become_one_band(tmp_path):
    paths = [save(tmp_path / "a.jpg", np.dstack([scene(90, 90)[..., 0]] * 3))]
    pixel_format = format_of(paths).resized(16, 16)
    pixels = loaded(paths, pixel_format)
    assert is_grey(pixels)
    assert not is_grey(scene())
    np.testing.assert_array_equal(loaded(paths, pixel_format.as_grey()), pixels[..., :1])


def test_bands_are_picked_from_one():
    tiles = noise(3, 8, 8, 13)
    pixel_format = format_of(tiles, bands=[4, 3, 13])
    np.testing.assert_array_equal(loaded(tiles, pixel_format), tiles[..., [3, 2, 12]])
    assert "3 bands, but the training images have 13" in failures(tiles[..., :3], pixel_format)[0]


def test_the_wrong_number_of_bands_is_named():
    assert "alpha" in failures(noise(1, 8, 8, 4), format_of(noise(1, 8, 8, 3)))[0]
    assert "channels first" in failures(noise(1, 13, 8, 8), format_of(noise(1, 8, 8, 13)))[0]


@pytest.mark.parametrize(
    "options",
    [{"bands": bands} for bands in ([], [0], [4], [1, 1], [1.5], 2)]
    + [{"input_range": pair} for pair in ((1, 1), (2, 1), (0, np.nan), (0, np.inf), (1,), 5)],
)
def test_impossible_options(options):
    with pytest.raises(OptionError, match=f"`{next(iter(options))}`"):
        format_of(noise(2, 8, 8, 3), **options)


def test_an_image_that_does_not_fit_a_detectors_crop_fails_alone(tmp_path):
    stored = Path(__file__).parents[1] / "stored/version-4"
    frame, model = (
        np.load(stored / "detector.npz")["images"][0],
        load_model(stored / "detector.safetensors"),
    )
    for X, failed in (
        ([frame, frame[:30], tmp_path / "gone.png"], [1, 2]),
        (frame[None, :30], [0]),
    ):
        with open_executor(threads=1) as executor:
            ((_, found),) = stream_predictions(model, as_images(X), executor)
        assert list(found.failures) == failed and "another shape" in found.failures[failed[0]]


def test_the_format_survives_json():
    pixel_format = format_of(noise(3, 8, 8, 13) * np.uint16(9), bands=[2, 5])
    assert PixelFormat.from_json(json.loads(json.dumps(pixel_format.to_json()))) == pixel_format


@pytest.mark.parametrize("value", [None, "x", -1, 1.5, 10**400, [], [np.nan] * 3, {"x": 1}])
def test_a_damaged_format_is_refused(value):
    values = format_of(noise(3, 8, 8, 5), bands=[1, 2, 5]).to_json()
    for damaged in [value, *(values | {key: value} for key in values if values[key] != value)]:
        with pytest.raises(ModelFileError):
            PixelFormat.from_json(damaged)


def test_memory_does_not_follow_the_size_of_photos(tmp_path):
    paths = [save(tmp_path / "a.jpg", Image.new("RGB", (4000, 3000), "teal"))] * 6
    tracemalloc.start()
    try:
        loaded(paths, format_of(paths).resized(64, 64))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 3000 * 3 / 4


def test_one_photo_needs_no_heavy_imports(tmp_path):
    script = (
        "import sys, numba; before = set(sys.modules); from patchpool.images import *\n"
        "from patchpool.datasets import find_images\n"
        "images = find_images(sys.argv[1:]); load_pixels(images, survey(images))\n"
        "print(*set(sys.modules) - before)"
    )
    command = [sys.executable, "-c", script, save(tmp_path / "a.jpg", scene())]
    imported = set(subprocess.check_output(command, text=True).split())
    assert "PIL.JpegImagePlugin" in imported
    heavy = {"tifffile", "imagecodecs", "zipfile", "tarfile", "csv", "sklearn", "scipy"}
    assert not imported & heavy


@pytest.fixture
def docs_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "parts", [f"{name}/{i}.png" for name in "ab" for i in range(4)])
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", DOCS.read_text("utf-8"), re.DOTALL):
        exec(block, namespace)
    return namespace


@pytest.mark.parametrize("bands", [1, 3])
def test_the_documented_script_gives_the_same_pixels(docs_examples, tmp_path, bands):
    exif = Image.Exif()
    exif[274] = 6
    pixel_format = format_of(noise(1, 20, 28, bands))
    for name in ("a.jpg", "a.png", "a.bmp", "a.webp", "a.tif"):
        for shape in ((9, 11, 3), (333, 250, 3), (130, 170)):
            path = save(tmp_path / name, noise(*shape), exif=exif)
            expected = docs_examples["prepare"](path, 20, 28, bands)
            np.testing.assert_array_equal(loaded([path], pixel_format)[0], expected)
