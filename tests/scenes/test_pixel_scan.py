"""A segmenter's scan gives what predicting the whole image would, wherever the borders fall."""

import csv
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
import tifffile
from PIL import Image
from rasterio.features import rasterize
from rasterio.warp import transform_geom
from scene_files import TRANSFORM, write_geotiff
from scipy.ndimage import gaussian_filter
from seeds import generator

from patchpool import DataError, OptionError, PatchPoolError, progress
from patchpool.datasets.legend import Legend
from patchpool.images import as_images
from patchpool.images.objects import PixelSize
from patchpool.model import outlining
from patchpool.model.prediction import stream_predictions
from patchpool.scenes import objects, pixel_scan, scan_scene, specks
from patchpool.scenes.canvas import open_canvas
from patchpool.segmentation import settings
from patchpool.segmentation.pipeline import train_segmenter
from patchpool.shards import open_executor
from patchpool.tasks.regions.outline import Measuring, Outline
from patchpool.training.options import SegmenterOptions

NAMES, VALUES = ["ground", "=reed", "<water>"], np.array([0, 3, 7], np.uint8)


def blobs(shape, seed, blur=4):
    field = gaussian_filter(generator(seed).normal(size=shape), blur)
    return np.digitize(field / field.std(), [0.2, 1]).astype(np.uint8)


def landscape(shape, seed):
    classes = blobs(shape, seed)
    colours = np.array([[60, 60, 60], [90, 160, 70], [70, 90, 190]])[classes]
    noisy = colours + generator(seed).normal(0, 25, colours.shape)
    return noisy.clip(1, 255).astype(np.uint8), classes


@pytest.fixture(scope="module")
def model():
    pixels, classes = landscape((96, 96), 0)
    options = SegmenterOptions("fast", classes=NAMES, holdout=0)
    with pytest.MonkeyPatch.context() as patch, open_executor(threads=1) as executor:
        patch.setitem(settings.STEPS, "fast", 40)
        return train_segmenter(as_images([pixels]), [VALUES[classes]], options, executor).model


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(objects, "_BLOCK", 50)
    monkeypatch.setattr(specks, "_BLOCK", 50)


@pytest.fixture
def scene(tmp_path):
    return write_geotiff(tmp_path / "scene.tif", landscape((120, 130), 1)[0])


def scan(model, scene, name="map.tif", threads=2, scheduler=None, **options):
    with open_executor(threads=threads, scheduler=scheduler) as executor:
        return scan_scene(model, scene, scene.with_name(name), executor, **options)


def predicted(model, scene, **measuring):
    model = replace(model, task=model.task.with_measuring(**measuring))
    with open_executor(threads=1) as executor:
        ((_, found),) = stream_predictions(model, as_images([scene]), executor)
    return found.details[0]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("kind", ["bytes", "gaps", "deep"])
def test_the_map_is_the_prediction_for_the_whole_image(model, tmp_path, monkeypatch, kind):
    side = 6 * outlining.reach(model) + 11
    pixels, gaps = landscape((side, side + 30), 2)[0], np.zeros((side, side + 30), bool)
    layout = {"compress": "deflate", "tiled": kind == "deep"}
    if kind == "gaps":
        gaps, layout["nodata"] = blobs(gaps.shape, 3, 25) == 2, 0
        gaps[: side // 2, : side // 2] = True
        pixels[gaps] = 0
    if kind == "deep":  # Alone, the dark tiles would seem to be 12-bit.
        pixels = pixels * np.uint16(257)
        pixels[:, side // 4 :] //= 20
    scene = write_geotiff(tmp_path / "scene.tif", pixels, **layout)
    whole = predicted(model, scene).outline
    monkeypatch.setattr(outlining, "_TILE_VALUES", 1)
    assert len(list(outlining.tiles(model, *gaps.shape))) >= 9
    summary = scan(model, scene, probability_band=True)
    with rasterio.open(summary["map"]) as drawn:
        values, percent = drawn.read()
    assert len(np.unique(whole.classes)) == 3
    assert np.array_equal(values, np.where(gaps, 255, VALUES[whole.classes]))
    assert np.array_equal(percent, np.where(gaps, 255, np.rint(whole.confidence / 2.55)))
    assert summary["no_data"] == gaps.sum()


@pytest.mark.parametrize("seed", range(12))
def test_objects_do_not_depend_on_the_blocks(tmp_path, monkeypatch, seed):
    rng = generator(seed)
    shape, side = tuple(rng.integers(1, 70, 2).tolist()), int(rng.integers(7, 30))
    classes = blobs((70, 70), seed, [0.5, 1, 2][seed % 3])[: shape[0], : shape[1]].copy()
    classes[blobs((70, 70), seed + 99)[: shape[0], : shape[1]] == 2] = 255
    confidence = rng.integers(256, size=shape, dtype=np.uint8)
    rules = Measuring(3, [0, None, 2, 0][seed % 4], PixelSize(), seed % 5 * 4, seed % 2 == 0)
    whole = rules.cleaned(Outline(classes, confidence))
    assert np.array_equal(whole.classes == 255, classes == 255)
    monkeypatch.setattr(objects, "_BLOCK", side)
    monkeypatch.setattr(objects, "_FEW_POINTS", 6)
    monkeypatch.setattr(specks, "_BLOCK", side)
    monkeypatch.setattr(specks, "_MARGINS", (2, 8, 70))
    found, everything = [], np.s_[0 : shape[0], 0 : shape[1]]
    with (
        open_canvas(tmp_path, shape) as raw,
        open_canvas(tmp_path, shape) as cleaned,
        open_canvas(tmp_path, shape) as sure,
    ):
        raw[everything], sure[everything] = classes, confidence
        specks.drop_scene_specks(rules, raw, cleaned)
        assert np.array_equal(cleaned[everything], whole.classes)
        counts = objects.SceneObjects(rules, cleaned, sure, found.extend).count()
    assert counts == rules.census(whole).objects

    def listed(pairs):
        return np.array(sorted((n, *m.box, m.area, m.x, m.y, m.length, m.score) for n, m in pairs))

    assert np.allclose(listed(each[:2] for each in found), listed(rules.objects(whole)))


def test_a_clump_too_wide_to_split_stays_one_object(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "_BLOCK", 16)
    monkeypatch.setattr(objects, "_WIDEST_CLUMP", 30)
    rows, columns = np.indices((40, 80))
    centres = [(10, 20), (10, 32), *((30, 10 + 12 * at) for at in range(5))]
    discs = np.any([np.hypot(rows - y, columns - x) < 7 for y, x in centres], axis=0)
    with open_canvas(tmp_path, discs.shape) as canvas, progress.recording_warnings() as said:
        canvas[0:40, 0:80] = discs
        counts = objects.SceneObjects(Measuring(2, 0, PixelSize(), 0, True), canvas, canvas).count()
    assert counts == [1, 3] and "not split" in said[0]


def test_gdal_finds_the_grid_the_names_and_the_colours(model, scene, small_blocks):
    summary = scan(model, scene, colours={"<water>": "navy"}, min_area="950m2")
    census = predicted(model, scene, min_area=10)
    with rasterio.open(summary["map"]) as drawn:
        assert (drawn.transform, drawn.crs, drawn.nodata) == (TRANSFORM, "EPSG:32633", 255)
        assert drawn.colormap(1)[7] == (0, 0, 128, 255) and drawn.tags()["CLASS_7"] == "<water>"
        assert np.array_equal(drawn.read(1), VALUES[census.outline.classes])
    # rasterio has no call for categories, but GDAL copies those that it found.
    rasterio.shutil.copy(summary["map"], copy := scene.with_name("copy.vrt"), driver="VRT")
    assert "<Category>&lt;water&gt;</Category>" in copy.read_text()
    table = rows_of(scene.with_name("map.csv"))
    assert [row["label"] for row in table] == ["ground", "'=reed", "<water>"]
    assert [int(row["objects"]) for row in table] == census.objects
    areas = [float(row["area"]) for row in table]
    assert areas == pytest.approx(np.multiply(census.pixels, 100 / 0.9996**2), rel=1e-5)


@pytest.mark.parametrize("name", ["map.png", "map.tif"])
def test_a_plain_picture(model, tmp_path, name):
    Image.fromarray(landscape((70, 300), 4)[0]).save(scene := tmp_path / "scene.png")
    summary = scan(model, scene, name, objects_path=tmp_path / "all.csv", pixel_size="0.5mm")
    census, rows = predicted(model, scene), rows_of(tmp_path / "all.csv")
    assert np.array_equal(Image.open(summary["map"]), VALUES[census.outline.classes])
    assert [each["area"] for each in summary["legend"]] == [n / 4 for n in census.pixels]
    assert (len(rows), rows[0]["unit"]) == (sum(census.objects[1:]), "mm")
    assert sum(float(row["area"]) for row in rows) == sum(census.pixels[1:]) / 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["objects.gpkg", "objects.geojson"])
def test_the_polygons_cover_their_objects_exactly(model, scene, small_blocks, name):
    for _ in range(2):
        summary = scan(model, scene, objects_path=(path := scene.with_name(name)))
    about, _, shapes, columns = pyogrio.raw.read(path)
    fields, shapes = dict(zip(about["fields"], columns, strict=True)), shapely.from_wkb(shapes)
    assert len(shapes) == sum(each["objects"] for each in summary["legend"][1:])
    assert about["crs"] == ("EPSG:32633" if name.endswith("gpkg") else "EPSG:4326")
    assert shapely.is_valid(shapes).all()
    shapes = transform_geom(about["crs"], "EPSG:32633", list(shapes))
    values = [VALUES[NAMES.index(each)] for each in fields["class"]]
    burned = rasterize(zip(shapes, values, strict=True), (120, 130), transform=TRANSFORM)
    assert np.array_equal(burned, tifffile.imread(summary["map"]))
    areas = [shapely.geometry.shape(each).area for each in shapes]
    assert fields["area"] == pytest.approx(areas, rel=2e-3)


@pytest.mark.parametrize("name", ["none.gpkg", "none.geojson"])
def test_a_scene_with_no_objects_gives_an_empty_layer(model, scene, name):
    scan(model, scene, objects_path=scene.with_name(name), min_area=20_000)
    assert pyogrio.read_info(scene.with_name(name))["features"] == 0


def test_no_data_takes_a_value_that_no_class_has(model, tmp_path):
    pixels = landscape((40, 40), 1)[0]
    pixels[:5] = 0
    scene = write_geotiff(tmp_path / "scene.tif", pixels, nodata=0)
    for values, free in [((0, 128, 255), 254), ((111, 311, 512), 65535)]:
        legend = Legend(tuple(NAMES), values, (), model.task.legend.palette)
        summary = scan(replace(model, task=replace(model.task, legend=legend)), scene)
        with rasterio.open(summary["map"]) as drawn:
            assert drawn.nodata == free and set(np.unique(drawn.read(1))) == {*values, free}


def test_another_resolution_is_refused_unless_it_is_allowed(model, scene):
    def learned_at(metres):
        pixel_format = replace(model.pixel_format, ground_resolution=(metres, metres))
        return replace(model, encoder=replace(model.encoder, pixel_format=pixel_format))

    for metres in (5, 30):
        with pytest.raises(DataError, match=rf"scene.tif: its pixels are 10 m.*from {metres} m"):
            scan(learned_at(metres), scene)
    for metres, allowed, warnings in [(10.2, False, 0), (12, False, 1), (30, True, 1)]:
        with progress.recording_warnings() as said:
            scan(learned_at(metres), scene, any_resolution=allowed)
        assert len(said) == warnings


def test_refusals_leave_every_file_as_it_was(model, scene, tmp_path):
    labels = tmp_path / "labels.geojson"
    labels.write_text(text := json.dumps({"type": "FeatureCollection", "features": []}))
    for options, message in [
        ({"tile": 8}, "`tile` does not apply"),
        ({"stride": 8}, "`stride` does not apply"),
        ({"min_confidence": 0.5}, "`min_confidence` does not apply"),
        ({"objects_path": labels}, "would be overwritten"),
        ({"objects_path": tmp_path / "map.csv"}, "would overwrite the table"),
        ({"objects_path": tmp_path / "a.shp"}, "must end in .csv, .geojson or .gpkg"),
        ({"min_area": "large"}, "`min_area` must be"),
    ]:
        with pytest.raises(OptionError, match=message):
            scan(model, scene, **options)
    for pixels, message in [
        (np.ones((9, 9, 5), np.uint8), "5 bands"),
        (np.full((9, 9, 3), 900, np.uint16), "another scale"),
        (np.zeros((9, 9, 3), np.uint8), "no data"),
    ]:
        with pytest.raises(PatchPoolError, match=f"scene.tif: .*{message}"):
            scan(model, write_geotiff(scene, pixels, nodata=0))
    assert sorted(tmp_path.iterdir()) == [labels, scene] and labels.read_text() == text


@pytest.mark.slow
def test_memory_does_not_grow_with_the_scene(model, tmp_path, monkeypatch):
    monkeypatch.setattr(outlining, "_TILE_VALUES", 2**21)
    monkeypatch.setattr(pixel_scan, "_BAND_PIXELS", 2**16)
    monkeypatch.setattr(objects, "_BLOCK", 256)
    monkeypatch.setattr(specks, "_BLOCK", 256)
    peaks, pixels = [], np.full((500, 500, 3), 60, np.uint8)
    pixels[200:300, 200:300] = landscape((100, 100), 5)[0]
    for copies in (1, 3, 12):
        scene = write_geotiff(tmp_path / "scene.tif", np.tile(pixels, (copies, 1, 1)), tiled=True)
        tracemalloc.start()
        scan(model, scene, threads=1, objects_path=tmp_path / "all.csv", min_area=5)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 9 * 500**2  # Less than a byte for each further pixel


@pytest.mark.slow
def test_a_cluster_draws_the_same_map(model, tmp_path, monkeypatch):
    from distributed import Client

    monkeypatch.setattr(outlining, "_TILE_VALUES", 1)
    scene = write_geotiff(tmp_path / "scene.tif", landscape((500, 700), 6)[0])
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        there = scan(model, scene, "there.tif", scheduler=client)
    here = scan(model, scene)
    assert np.array_equal(tifffile.imread(there["map"]), tifffile.imread(here["map"]))
