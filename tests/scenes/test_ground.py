"""Scales and areas on the ground."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from engine import with_encoder
from image_files import zip_tree
from synthetic import SMALL, fit, stripes

from patchpool import DataError
from patchpool.datasets import find_images
from patchpool.errors import ModelFileError
from patchpool.images import PixelFormat, as_images, survey
from patchpool.model.storage import load_model, save_model
from patchpool.scenes import scan_scene
from patchpool.shards import open_executor

SIDE = 24
SIXTY_NORTH = 8_399_738  # In Web Mercator
EARTH = 5.100656e14  # Square metres of the WGS 84 ellipsoid


def write(path, pixels, size=10, crs="EPSG:32633", corner=(5e5, 4e6), driver="GTiff"):
    height, width, count = pixels.shape
    place = {"crs": crs, "transform": rasterio.Affine(size, 0, corner[0], 0, -size, corner[1])}
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(path, "w", driver, width, height, count, dtype="uint8", **place) as out:
        out.write(np.moveaxis(pixels, 2, 0))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root, (images, labels) = tmp_path_factory.mktemp("tiles"), stripes()
    paths = [write(root / f"{n}.tif", image) for n, image in enumerate(images)]
    save_model(fit(paths, labels, **SMALL).model, root / "model")
    return load_model(root / "model")


def scan(model, scene, **options):
    with open_executor(threads=1) as executor:
        return scan_scene(model, scene, scene.with_name("map.tif"), executor, **options)


def row_of_tiles(enlarged=1):
    return np.hstack(list(stripes(2, seed=1)[0])).repeat(enlarged, 0).repeat(enlarged, 1)


@pytest.mark.parametrize(
    ("name", "place", "metres"),
    [
        ("a.tif", {}, (10, 10)),
        ("a.png", {"driver": "PNG"}, (10, 10)),
        ("a.tif", {"crs": "EPSG:2263", "corner": (1e6, 2e5)}, (3.048, 3.048)),
        ("a.tif", {"crs": "EPSG:3857", "corner": (0, SIXTY_NORTH)}, (5, 5)),
        ("a.tif", {"crs": "EPSG:4326", "corner": (0, 60), "size": 1e-4}, (11.14, 5.58)),
        ("a.tif", {"crs": "IAU_2015:49910", "corner": (0, 0)}, (10, 10)),  # Mars
        ("a.tif", {"crs": None}, None),
    ],
)
def test_training_measures_its_images_pixels(tmp_path, name, place, metres):
    path = write(tmp_path / "set" / name, row_of_tiles(), **place)
    sources = [path] + [zip_tree(path.parent, tmp_path / "a.zip")] * name.endswith("tif")
    for source in sources:
        found = survey(find_images(source))
        assert found.ground_resolution == (metres and pytest.approx(metres, rel=3e-3))
        assert PixelFormat.from_json(found.to_json()) == found


def test_training_needs_no_geo_extra(tmp_path, monkeypatch):
    path = write(tmp_path / "a.tif", row_of_tiles())
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert survey(as_images([path])).ground_resolution is None


@pytest.mark.parametrize("metres", [[0, 1], [1], "ab", [1, float("nan")]])
def test_a_damaged_resolution_is_refused(model, metres):
    with pytest.raises(ModelFileError):
        PixelFormat.from_json(model.pixel_format.to_json() | {"ground_resolution": metres})


@pytest.mark.parametrize(
    ("enlarged", "place"),
    [
        (1, {"size": 10.2}),
        (3, {"size": 10 / 3}),
        (1, {"size": 20, "crs": "EPSG:3857", "corner": (0, SIXTY_NORTH)}),
        (2, {"size": 10, "crs": "EPSG:3857", "corner": (0, SIXTY_NORTH)}),
    ],
)
def test_a_finer_scene_is_resampled(model, tmp_path, enlarged, place):
    summary = scan(model, write(tmp_path / "a.tif", row_of_tiles(enlarged), **place))
    assert summary["tile"] == summary["stride"] == [SIDE * enlarged] * 2
    with rasterio.open(summary["map"]) as drawn:
        assert drawn.read(1).tolist() == [[0, 1, 2, 0, 1, 2]]


def test_a_coarser_scene_is_refused_unless_its_tile_is_given(model, tmp_path):
    scene = write(tmp_path / "a.tif", row_of_tiles(), 30)
    with pytest.raises(DataError, match=r"a\.tif: .* 30 m, .* 10 m.*`tile` 8x8"):
        scan(model, scene)
    for tile in (8, SIDE):
        with pytest.warns(UserWarning, match="30 m, and the model learned from 10 m"):
            assert scan(model, scene, tile=tile)["tile"] == [tile, tile]
    framed = with_encoder(model, pixel_format=replace(model.pixel_format, frame=(SIDE, SIDE)))
    with pytest.raises(DataError, match="own size"):
        scan(framed, write(scene, row_of_tiles(2), 5))


@pytest.mark.parametrize(
    ("shape", "place", "area", "error"),
    [
        ((48, 48), {}, (480 / 0.9996) ** 2, 1e-5),
        ((48, 48), {"crs": "EPSG:3857", "corner": (0, SIXTY_NORTH)}, 240**2, 5e-3),
        ((180, 360), {"crs": "EPSG:4326", "corner": (-180, 90), "size": 1}, EARTH, 2e-3),
        # Mollweide's corners are off the planet.
        ((180, 360), {"crs": "ESRI:54009", "corner": (-18e6, 9e6), "size": 1e5}, EARTH, 0.02),
    ],
)
def test_areas_are_those_on_the_ground(model, tmp_path, shape, place, area, error):
    unscaled = with_encoder(model, pixel_format=replace(model.pixel_format, ground_resolution=None))
    scene = write(tmp_path / "a.tif", np.full((*shape, 3), 99, np.uint8), **place)
    summary = scan(unscaled, scene, tile=4)
    assert sum(each["area"] for each in summary["legend"]) == pytest.approx(area, rel=error)
