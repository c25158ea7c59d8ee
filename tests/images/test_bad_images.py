"""Damaged and oversized files fail alone, with one line that names them."""

import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_files import failures, format_of, noise, save, scene
from PIL import Image

from patchpool.datasets import find_images
from patchpool.errors import DataError
from patchpool.images import load_pixels, survey

SUFFIXES = ["jpg", "png", "tif", "bmp", "webp", "gif"]
FORMAT = format_of([scene()])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_truncated_file_fails_alone(tmp_path, suffix):
    good = save(tmp_path / f"good.{suffix}", noise(64, 64, 3))
    bad = tmp_path / f"bad.{suffix}"
    bad.write_bytes(good.read_bytes()[: good.stat().st_size * 3 // 4])
    images = find_images([good, bad, good])
    result = load_pixels(images, survey(images))
    assert list(result.failures) == [1]
    assert result.failures[1].startswith(str(bad))
    assert [bool(image.any()) for image in result.pixels] == [True, False, True]
    with pytest.raises(DataError, match="bad"):
        images.read(1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", SUFFIXES)
@given(changes=st.dictionaries(st.integers(0, 200), st.integers(0, 255), min_size=1, max_size=3))
def test_damage_gives_pixels_or_one_line(tmp_path_factory, suffix, changes):
    path = save(tmp_path_factory.getbasetemp() / f"damaged.{suffix}", scene())
    content = bytearray(path.read_bytes())
    for place, value in changes.items():
        content[place % len(content)] = value
    path.write_bytes(content)
    for message in failures([path], FORMAT).values():
        assert message.startswith(f"{path}: ")
        assert "\n" not in message


def test_things_that_are_not_images(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    images = find_images([tmp_path / name for name in ("empty.png", "page.jpg", "gone.png")])
    messages = failures(images, FORMAT).values()
    for message, cause in zip(messages, ["is empty", "not an image", "No such file"], strict=True):
        assert cause in message
    with pytest.raises(DataError, match=r"No image could be used.*empty\.png"):
        survey(images)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    assert "not a file" in failures(find_images([tmp_path]), FORMAT)[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_non_finite_pixels(value):
    floats = noise(3, 8, 8) / 255
    floats[1, 2, 2] = value
    assert failures(floats, format_of(floats)) == {1: "image 1: it has NaN or infinite pixels"}


def claim_size(path, side):
    """Rewrite a small image's header so that it claims to be `side` pixels square."""
    if path.suffix == ".tif":
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages[0].tags[tag].overwrite(side)
        return path
    content = bytearray(path.read_bytes())
    if path.suffix == ".png":
        struct.pack_into(">II", content, 16, side, side)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif path.suffix == ".jpg":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into("<II", content, 18, side, side)
    path.write_bytes(content)
    return path


LOAD_UNDER_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import numpy as np
from patchpool.datasets import find_images
from patchpool.images import as_images, load_pixels, survey
pixel_format = survey(as_images(np.zeros((1, 64, 64, 3), np.uint8)))
loaded = load_pixels(find_images(sys.argv[1:]), pixel_format)
for position, image in enumerate(loaded.pixels):
    print(loaded.failures.get(position, image.mean()))
from PIL import Image
assert Image.MAX_IMAGE_PIXELS < 10**8
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
def test_limits_under_a_memory_cap(tmp_path):
    photo = save(tmp_path / "200-megapixels.jpg", Image.new("L", (16320, 12240), 90))
    huge = [claim_size(save(tmp_path / f"a.{suffix}", scene()), 60000) for suffix in SUFFIXES[:4]]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(huge[0], "member.jpg")
        archive.filelist[0].file_size = 3 * 2**30
    run = subprocess.run(
        [sys.executable, "-W", "error", "-c", LOAD_UNDER_CAP, photo, *huge, tmp_path / "a.zip"],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    mean, *refusals, member = run.stdout.splitlines()
    assert float(mean) == 90
    assert ["over the limit of 260 megapixels" in line for line in refusals] == [True] * 4
    assert "a.zip/member.jpg" in member
    assert "over the limit of 1 GiB" in member
