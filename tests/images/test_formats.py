"""Each kind of file decodes to what a viewer shows."""

import logging
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import difference, failures, format_of, loaded, noise, read, save, scene
from PIL import Image, ImageOps
from seeds import generator

from patchpool.datasets import find_images
from patchpool.images import load_pixels, survey


@pytest.mark.parametrize(
    ("name", "kind", "tolerance"),
    [
        ("a.png", "PNG", 0),
        ("a.JPG", "PNG", 0),
        ("a.Tiff", "TIFF", 0),
        ("a.BMP", "BMP", 0),
        ("a.ppm", "PPM", 0),
        ("a.jpeg", "JPEG", 6),
        ("a.webp", "WEBP", 6),
        ("a.gif", "GIF", 6),
    ],
)
def test_format_is_told_from_content(tmp_path, name, kind, tolerance):
    save(tmp_path / name, scene(), format=kind, **({"quality": 95} if tolerance else {}))
    assert difference(find_images([tmp_path])[0], scene()).mean() <= tolerance


def test_heic_needs_its_extra(tmp_path, monkeypatch):
    path = tmp_path / "phone.HEIC"
    exif = Image.Exif()
    exif[274] = 6
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.fromarray(scene(64, 96))).save(path, quality=95, exif=exif.tobytes())
    assert difference(read(path), np.rot90(scene(64, 96), -1)).mean() < 6
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "phone.HEIC" in (message := failures([path], format_of([scene()]))[0])
    assert "pip install '.[heic]'" in message


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "palette.tif"])
def test_orientation_is_applied(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    image = Image.fromarray(scene())
    path = save(tmp_path / name, image.quantize() if "palette" in name else image, exif=exif)
    # Opened by name, an uncompressed TIFF is mapped into memory, and Pillow then turns it wrongly.
    with path.open("rb") as file, Image.open(file) as opened:
        expected = np.asarray(ImageOps.exif_transpose(opened).convert("RGB"))
    assert expected.shape[0] == (32 if orientation > 4 else 24)
    np.testing.assert_array_equal(read(path), expected)
    with path.open("rb") as file, Image.open(file) as opened:
        np.testing.assert_array_equal(read(opened), expected)
    assert format_of([path]).height == expected.shape[0]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_damaged_exif_is_passed_over(tmp_path, name):
    path = save(tmp_path / name, scene(), exif=b"Exif\0\0not a TIFF header", dpi=(72, 72))
    assert read(path).shape == (24, 32, 3)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("P", "a.png", {}),
        ("P", "a.tif", {}),
        ("P", "a.bmp", {}),
        ("1", "a.png", {}),
        ("1", "a.bmp", {}),
        ("1", "a.tif", {"compression": "group4"}),
        ("CMYK", "a.jpg", {}),
        ("CMYK", "a.tif", {}),
        ("YCbCr", "a.tif", {"compression": "jpeg"}),
    ],
)
def test_modes_become_what_a_viewer_shows(tmp_path, mode, name, options):
    image = (
        Image.fromarray(noise(16, 16, 4), "CMYK") if mode == "CMYK" else Image.fromarray(scene())
    )
    path = save(tmp_path / name, image.convert(mode), **options)
    with Image.open(path) as opened:
        expected = np.atleast_3d(opened.convert("L" if mode == "1" else "RGB"))
    np.testing.assert_array_equal(read(path), expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_transparency_is_laid_on_white(tmp_path, name):
    rgba = noise(8, 8, 4)
    rgba[:4, :, 3] = 0
    rgba[-1, :, 3] = 255  # In a TIFF, a band that is nowhere opaque is data.
    path = save(tmp_path / name, rgba, lossless=True, exact=True)
    white = Image.new("RGBA", (8, 8), "white")
    expected = np.asarray(Image.alpha_composite(white, Image.fromarray(rgba)))[..., :3]
    assert difference(read(path), expected).max() <= 1
    assert (read(path)[:4] == 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_transparent_colour_is_white(tmp_path, name):
    grey = np.array([[10, 20], [30, 10]], np.uint8)
    path = save(tmp_path / name, grey, transparency=10)
    assert read(path).tolist() == [[[255], [20]], [[30], [255]]]


def test_premultiplied_tiff(tmp_path):
    pixels = np.full((2, 2, 4), (50, 0, 100, 100), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert read(tmp_path / "a.tif")[0, 0].tolist() == [205, 155, 255]


def test_a_fourth_band_marked_as_alpha_can_be_data(tmp_path):
    deep, shallow = noise(8, 8, 4) * np.uint16(16), noise(8, 8, 4)
    for name, pixels in (("deep.tif", deep), ("bytes.tif", shallow)):
        tifffile.imwrite(tmp_path / name, pixels, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(read(tmp_path / "deep.tif"), deep)
    paths = [tmp_path / "bytes.tif"]
    pixels = loaded(paths, format_of(paths, bands=[4, 1]))
    np.testing.assert_array_equal(pixels[0], shallow[..., [3, 0]])


@pytest.mark.parametrize("bands", [1, 3])
def test_depth_is_kept(tmp_path, bands):
    deep = generator(0).integers(0, 4096, (8, 9, bands), dtype=np.uint16)
    floats = deep / np.float32(7)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite(tmp_path / "a.tif", deep.squeeze(), byteorder=">")
    kind = "rgb" if bands == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "float.tif", floats.squeeze(), photometric=kind)
    for name, expected in (("a.png", deep), ("a.tif", deep), ("float.tif", floats)):
        np.testing.assert_array_equal(read(tmp_path / name), expected, strict=True)


def test_min_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 255 - noise(5, 6), photometric="miniswhite")
    np.testing.assert_array_equal(read(tmp_path / "a.tif")[..., 0], noise(5, 6))


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd"])
@pytest.mark.parametrize("size", [(8, 8), (20, 16)])
@pytest.mark.parametrize("layout", ["contig", "separate", "pages", "loop", "imagej", "bare"])
def test_many_bands_in_any_layout(tmp_path, layout, size, compression):
    tile = generator(0).integers(0, 9000, (*size, 13), dtype=np.uint16)
    planes, path = np.moveaxis(tile, 2, 0), tmp_path / "a.tif"
    with tifffile.TiffWriter(path, imagej=layout == "imagej") as writer:
        options = {"compression": compression, "photometric": "minisblack"}
        if layout in ("contig", "separate"):
            writer.write(tile if layout == "contig" else planes, planarconfig=layout, **options)
        else:
            for part in {"loop": planes, "bare": [tile]}.get(layout, [planes]):
                writer.write(part, **options)
    np.testing.assert_array_equal(read(path), tile)


def test_shared_samples_all_load(shared_data, caplog):
    images = find_images([shared_data / "formats"])
    assert len(images) > 50
    with caplog.at_level(logging.WARNING):
        assert load_pixels(images, survey(images)).failures == {}
        assert not caplog.records
        imagecodecs.png_decode((shared_data / "formats/pngsuite/basi0g08.png").read_bytes())
        assert caplog.records, "the host program's own warnings must still get through"


def test_shared_samples_agree_with_their_twins(shared_data):
    suite = shared_data / "formats" / "pngsuite"
    for interlaced in suite.glob("basi*.png"):
        plain = suite / interlaced.name.replace("basi", "basn")
        np.testing.assert_array_equal(read(interlaced), read(plain))
    for keyed in suite.glob("tb*.png"):
        pixels = read(keyed)
        assert (pixels[0, 0] == np.iinfo(pixels.dtype).max).all(), keyed.name
    portraits = find_images([shared_data / "formats" / "orientation"])
    first, *others = loaded(portraits, survey(portraits).resized(48, 32))
    assert [difference(first, other).mean() < 3 for other in others] == [True] * 3
