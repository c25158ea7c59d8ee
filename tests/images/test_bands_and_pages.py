"""No band is invented, no page is lost in silence, and no-data is not data."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
from image_files import difference, failures, format_of, loaded, noise, read, save, scene
from PIL import Image

from patchpool import PatchEncoder
from patchpool.datasets import find_images
from patchpool.scenes.scene import open_scene

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def gdal_tiff(path, bands, **profile):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile
    ) as file:
        file.write(bands)
    return path


@pytest.mark.parametrize("suffix", ["avif", "jp2", "tga", "pcx", "qoi"])
def test_whatever_pillow_reads_is_found_and_read(tmp_path, suffix):
    save(tmp_path / f"a.{suffix}", scene())
    assert difference(find_images(tmp_path)[0], scene()).mean() < 5


@pytest.mark.parametrize("bands", [1, 3])
def test_deep_pnm_and_jpeg_2000_keep_their_depth(tmp_path, bands):
    pixels = noise(40, 36, bands).astype(np.uint16) * 251
    header = f"P{5 + bands // 3}\n# a remark\n36 40\n65535\n".encode()
    (tmp_path / "a.pnm").write_bytes(header + pixels.astype(">u2").tobytes())
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True))
    for image in find_images(tmp_path):
        np.testing.assert_array_equal(image, pixels, strict=True)


@pytest.mark.parametrize("name", ["a.dcm", "IM0001"])
def test_dicom_in_its_units_with_white_high(tmp_path, name):
    pixels, file = noise(2, 8, 9).astype(np.uint16) * 16, pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.CTImageStorage
    file.set_pixel_data(pixels, "MONOCHROME1", 12)
    file.RescaleSlope, file.RescaleIntercept = 2, -1000
    file.save_as(tmp_path / name, enforce_file_format=True)
    np.testing.assert_array_equal(
        find_images(tmp_path)[0], 2.0 * (4095 - np.moveaxis(pixels, 0, 2)) - 1000
    )


def test_float_min_is_white_is_inverted(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", pixels := noise(8, 9) / np.float32(255), photometric="miniswhite"
    )
    np.testing.assert_array_equal(read(tmp_path / "a.tif")[..., 0], 1 - pixels)


def test_the_set_decides_whether_a_fourth_band_is_alpha(tmp_path):
    def tiles(name, lasts):
        stacks = (np.r_[noise(3, 12, 12, seed=n), last[None]] for n, last in enumerate(lasts))
        return [gdal_tiff(tmp_path / f"{name}{n}.tif", each) for n, each in enumerate(stacks)]

    measured, cut_out = noise(12, 12), (noise(12, 12) > 99) * np.uint8(255)
    infrared = tiles("a", [measured, measured, np.full_like(measured, 255)])
    assert loaded(infrared, format_of(infrared)).shape == (3, 12, 12, 4)
    drawings = tiles("b", [cut_out, cut_out, measured])
    assert loaded(drawings, format_of(drawings)).shape == (3, 12, 12, 3)
    assert "4 bands" in failures(infrared, format_of([scene()]))[0]


def test_a_lookup_table_does_not_hide_a_stack(tmp_path):
    ramp, pages = np.tile(np.arange(256, dtype="u2") * 256, (3, 1)), noise(5, 8, 9)
    tifffile.imwrite(
        tmp_path / "a.tif", pages, imagej=True, colormap=ramp, metadata={"axes": "ZYX"}
    )
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), np.moveaxis(pages, 0, 2))


def test_a_channel_in_another_file_is_not_invented(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1">'
        f'<UUID FileName="{c}.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in (0, 1)
    )
    sizes = 'SizeX="9" SizeY="8" SizeC="2" SizeZ="1" SizeT="1"'
    pixels = f'<Pixels ID="P" DimensionOrder="XYCZT" Type="uint8" {sizes}>{planes}</Pixels>'
    text = f'<OME UUID="urn:uuid:0"><Image ID="I">{pixels}</Image></OME>'
    tifffile.imwrite(tmp_path / "0.tif", noise(8, 9), description=text, metadata=None)
    np.testing.assert_array_equal(read(tmp_path / "0.tif"), noise(8, 9, 1))


@pytest.mark.parametrize("flag", [0, 1])
def test_a_thumbnail_is_not_the_image(tmp_path, flag):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(scene(6, 8), subfiletype=flag, metadata=None)
        file.write(scene(), metadata=None)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), scene())
    with open_scene(tmp_path / "a.tif", format_of([scene()]), 1) as opened:
        assert opened.size == (24, 32)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_pages_that_are_not_used_are_named(tmp_path, suffix):
    more = {"save_all": True, "append_images": [Image.fromarray(scene(seed=1))]}
    path, encoder = save(tmp_path / f"a.{suffix}", scene(), **more), PatchEncoder(4).fit([scene()])
    with pytest.warns(
        UserWarning, match=f"Only one page or frame was used of 1 file: .*a.{suffix}"
    ):
        encoder.transform([path])


@pytest.mark.parametrize(
    ("mark", "profile"),
    [(-9999, {"nodata": -9999}), (np.nan, {"nodata": np.nan}), (np.nan, {"compress": "lerc"})],
)
def test_declared_no_data_in_tiles_and_scenes(tmp_path, mark, profile):
    whole = noise(1, 48, 32).astype(np.float32) + 500
    holed = whole.copy()
    holed[:, 16:, :3] = mark
    path = gdal_tiff(tmp_path / "a.tif", holed, blockysize=16, **profile)
    assert read(path).min() >= 500
    np.testing.assert_array_equal(read(path)[:, 3:, 0], whole[0, :, 3:])
    with open_scene(path, format_of([whole[0]]), 1) as opened:
        np.testing.assert_array_equal(opened.read(np.s_[0:48, 0:32]).missing, (holed != whole)[0])


@pytest.mark.parametrize(
    ("name", "side"), [("a.png", "a.pgw"), ("a.tif", "a.tifw"), ("a.jpg", "a.wld")]
)
def test_a_scene_lies_where_gdal_finds_it(tmp_path, name, side):
    (tmp_path / side).write_text("2\n0\n0\n-2\n101\n499\n")
    with open_scene(save(tmp_path / name, scene()), format_of([scene()]), 1) as opened:
        assert opened.geography.is_located
