"""Shapes of every format become windows and masks, and those become a model and its scores."""

import json
import pickle
import shutil
import sys
from collections import Counter

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.features import rasterize
from rasterio.warp import transform_geom
from scene_files import TRANSFORM, write_geotiff
from seeds import generator

from patchpool import DataError, OptionError, PatchPoolError, PatchPoolSegmenter, read_dataset
from patchpool.cli import run
from patchpool.datasets.legend import UNLABELLED, survey_masks
from patchpool.datasets.polygons import reader
from patchpool.segmentation import pipeline, settings
from patchpool.shards import open_executor

SIZE = (120, 160)
NAMES = ["crop", "forêt", "water"]
box = shapely.box


def on_ground(geometry, crs="EPSG:32633"):
    placed = shapely.transform(geometry, lambda xy: xy * (10, -10) + (TRANSFORM.c, TRANSFORM.f))
    return shapely.geometry.shape(transform_geom("EPSG:32633", crs, placed))


def write_layer(path, geometries, crs="EPSG:32633", layer=None, **fields):
    placed = shapely.to_wkb([on_ground(each, crs) for each in geometries])
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    pyogrio.raw.write(
        str(path), placed, columns, list(fields), layer=layer, crs=crs, geometry_type="Unknown"
    )
    return path


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def features(geometries, properties):
    return [
        {"type": "Feature", "geometry": shapely.geometry.mapping(each), "properties": own}
        for each, own in zip(geometries, properties, strict=True)
    ]


def places(size=SIZE):
    """Pixels that say where they are."""
    return np.dstack([*np.indices(size), np.ones(size)]).astype(np.uint8)


def surveyed(data, **options):
    with open_executor(threads=1) as executor:
        return survey_masks(data.labels, executor=executor, **options)


def mosaic(data, size=SIZE):
    """Lay the windows' labels, and their groups, back on the scene of `places`."""
    legend, names, groups = surveyed(data).legend, *np.full((2, *size), "", object)
    for pixels, mask, group in zip(*data, data.groups, strict=True):
        classes = legend.read(mask, pixels.shape[:2])
        where = tuple(pixels[classes != UNLABELLED][:, :2].T)
        assert not names[where].any(), "a label is in two windows"
        names[where], groups[where] = np.array(legend.names)[classes[classes != UNLABELLED]], group
    return names, groups


def burned(geometries, labels, size=SIZE, fill=""):
    numbered = zip(geometries, range(1, len(labels) + 1), strict=True)
    return np.array([fill, *labels], object)[rasterize(numbered, size, dtype="int32")]


def scattered(seed, count=14):
    """Discs, and some lines and points, in the squares of a grid."""
    rng, found = generator(seed), []
    for at, square in enumerate(rng.choice(48, count, replace=False)):
        x, y = np.array(divmod(square, 6)) * 20 + rng.uniform(8, 12, 2)
        line = shapely.LineString([(x - 6, y - 3), (x + 6, y + 5)])
        disc = shapely.Point(x, y).buffer(rng.uniform(2, 7))
        found.append({0: shapely.Point(x, y), 1: line}.get(at, disc))
    return found, [NAMES[at % 3] for at in range(count)]


@pytest.fixture
def scene(tmp_path):
    return write_geotiff(tmp_path / "scene.gtif", places())


pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("a.gpkg", "EPSG:3857"),
        ("a.geojson", "EPSG:4326"),
        ("a.geojson", "EPSG:32634"),
        ("a.shp", "EPSG:4326"),
        ("a.zip", "EPSG:32633"),
    ],
)
def test_each_label_lands_on_its_pixel_in_one_window(scene, monkeypatch, name, crs):
    monkeypatch.setattr(reader, "_CELL", 50)
    shapes, labels = scattered(len(name + crs))
    (folder := scene.with_name("inner")).mkdir()
    if name in ("a.shp", "a.zip"):  # A shapefile has one type of shape.
        shapes, labels = shapes[2:], labels[2:]
    path = write_layer(folder / name.replace("zip", "shp"), shapes, crs, COVER=labels)
    if name == "a.zip":
        path = shutil.make_archive(scene.with_name("a"), "zip", scene.parent, "inner")
    data = pickle.loads(pickle.dumps(read_dataset(scene, polygons=path, label_column="cover")))
    names, groups = mosaic(data)
    assert np.array_equal(names, burned(shapes, labels))
    assert all(len(set(groups[burned([each], ["in"]) == "in"])) == 1 for each in shapes)
    assert len(set(data.groups)) > len(shapes) / 2
    assert not any((pixels[0, 0, :2] % 16).any() for pixels in data.images)


def test_near_shapes_stay_together_and_far_parts_of_one_feature_do_not(scene):
    near = [box(5, 5, 10, 10), box(13, 5, 18, 10)]
    far = shapely.MultiPolygon([box(x, y, x + 5, y + 5) for x in (50, 100, 150) for y in (5, 100)])
    path = write_layer(scene.with_name("a.gpkg"), [*near, far], name=NAMES, farm=["a", "b", "b"])
    groups = mosaic(read_dataset(scene, polygons=path, label_column="name"))[1]
    assert groups[7, 7] == groups[7, 15] and len(set(groups.ravel()) - {""}) == 7
    stated = read_dataset(scene, polygons=path, label_column="name", group_column="farm")
    assert len(set(stated.groups)) == 1


def test_shapes_that_all_touch_are_grouped_whole_by_blocks(scene):
    shapes = [box(x, y, x + 20, y + 20) for x in range(0, 160, 20) for y in range(0, 120, 20)]
    path = write_layer(scene.with_name("a.gpkg"), shapes, name=NAMES * 16)
    names, groups = mosaic(read_dataset(scene, polygons=path))
    assert np.array_equal(names, burned(shapes, NAMES * 16)) and len(set(groups.ravel())) > 9
    assert np.array_equal(groups, groups[::20, ::20].repeat(20, 0).repeat(20, 1))


def test_a_shape_on_two_scenes_has_one_group(tmp_path):
    (folder := tmp_path / "scenes").mkdir()
    for name, east in (("may", 0), ("june", 0), ("away", 9000)):
        moved = rasterio.Affine(10, 0, TRANSFORM.c + east, 0, -10, TRANSFORM.f)
        write_geotiff(folder / f"{name}.tif", places(), transform=moved)
    shapes, labels = scattered(0)
    data = read_dataset(folder, polygons=write_layer(tmp_path / "a.gpkg", shapes, name=labels))
    assert set(Counter(data.groups).values()) == {2} and "away.tif" in data.notes[0]


def test_overlaps_and_shapes_that_mark_nothing_are_reported(tmp_path):
    pixels = places()
    pixels[100:] = 255
    scene = write_geotiff(tmp_path / "scene.tif", pixels, nodata=255)
    shapes = {
        box(10, 10, 20, 20): "water",
        box(0, 0, 40, 40): "crop",
        box(30, 30, 60, 60): "forêt",
        box(60, 30, 70, 60): "water",
        box(900, 0, 910, 10): "crop",
        box(0, 105, 9, 115): "crop",
        box(90, 90, 100, 110): "crop",
        box(80.1, 5.1, 80.3, 5.3): "water",
        shapely.Polygon([(100, 0), (120, 20), (120, 0), (100, 20)]): "forêt",
        box(130, 0, 140, 9): "",
    }
    path = write_layer(tmp_path / "a.gpkg", list(shapes), name=list(shapes.values()))
    with pytest.warns(UserWarning) as said:
        data = read_dataset(scene, polygons=path)
    outside, hidden, overlaps = (str(each.message) for each in said)
    assert "outside every scene: feature 5." in outside and "centres: feature 6." in hidden
    assert "in 2 places" in overlaps and "feature 2 (crop) with feature 3 (forêt)" in overlaps
    names = mosaic(data)[0]
    spots = [
        (15, 15),
        (5, 5),
        (35, 35),
        (50, 59),
        (50, 60),
        (5, 80),
        (10, 102),
        (105, 95),
        (5, 135),
    ]
    expected = ["water", "crop", "", "forêt", "water", "water", "forêt", "", ""]
    assert [names[spot] for spot in spots] == expected


def test_a_background_fills_the_scene(scene):
    shapes = scattered(1)[0]
    path = write_layer(scene.with_name("a.gpkg"), shapes, name=["roof"] * len(shapes))
    with pytest.raises(DataError, match=r"only roof.*`background`"):
        surveyed(read_dataset(scene, polygons=path))
    data = read_dataset(scene, polygons=path, background="street")
    assert np.array_equal(mosaic(data)[0], burned(shapes, ["roof"] * len(shapes), fill="street"))
    assert surveyed(data).legend.names == ("street", "roof") and len(set(data.groups)) > 9


def test_layers_with_the_field_are_read_together(scene):
    path = write_layer(scene.with_name("a.gpkg"), [box(0, 0, 9, 9)], layer="areas", cover=["crop"])
    write_layer(path, [shapely.Point(50.5, 50.5)], "EPSG:4326", "spots", cover=["water"])
    write_layer(path, [box(0, 0, 99, 99)], layer="parish", name=["Ash"])
    names = mosaic(read_dataset(scene, polygons=path, label_column="cover"))[0]
    assert Counter(names[names != ""]) == {"crop": 81, "water": 1}


def test_labels_match_by_name_or_by_the_numbers_that_were_learned(scene):
    shapes = [box(0, 0, 9, 9), box(50, 50, 59, 59), box(100, 0, 109, 9)]
    path = write_layer(scene.with_name("a.gpkg"), shapes, name=NAMES, code=[311.0, 2.0, 1.0])
    by_name, by_code = (
        read_dataset(scene, polygons=path, label_column=c) for c in ("name", "code")
    )
    legend = surveyed(by_code, classes=NAMES[::-1]).legend
    assert legend.values == (1, 2, 311)
    assert all(
        np.array_equal(legend.read(one), legend.read(other))
        for one, other in zip(by_name.labels, by_code.labels, strict=True)
    )
    # Its own 2 is only the second of the names.
    with pytest.raises(DataError, match="marks 2, but the classes are crop, forêt, water"):
        surveyed(by_name).legend.read(by_code.labels[1])
    assert surveyed(by_code, unlabelled=2).legend.names == ("1", "311")
    with pytest.raises(OptionError, match="labels that are numbers"):
        surveyed(by_name, classes=["a", "b", "c"])


RING = [(10, 10), (50, 12), (40, 45)]


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for at in range(5):
        Image.fromarray(places()).save(folder / f"{at}.png")
    return folder


def test_qupath(pictures):
    shapes = [shapely.Polygon(RING), box(90, 60, 120, 80), box(0, 0, 160, 120)]
    kinds = [{"name": "Tumor", "color": [200, 0, 0]}, {"names": ["Stroma", "dense"]}, None]
    properties = [{"objectType": "annotation", "classification": each} for each in kinds]
    write_json(pictures / "3.geojson", features(shapes, properties))
    data = read_dataset(pictures, polygons=pictures)
    assert np.array_equal(mosaic(data)[0], burned(shapes[:2], ["Tumor", "Stroma: dense"]))
    assert surveyed(data).legend.palette[1] == (200, 0, 0)
    assert all("3.png" in name for name in data.images.names)


def test_labelme(pictures):
    drawn = [
        ("polygon", RING, "cat"),
        ("rectangle", [(120, 80), (90, 60)], "dog"),
        ("circle", [(30, 90), (30, 100)], "dog"),
        ("rectangle", [(150, 0), (160, 10)], "__ignore__"),
    ]
    shapes = [{"shape_type": kind, "points": at, "label": label} for kind, at, label in drawn]
    for at in range(5):
        content = {"shapes": shapes * (at == 2), "imagePath": f"..\\old\\{at}.jpg"}
        write_json(pictures / f"{at}.json", content)
    data = read_dataset(pictures, polygons=pictures)
    assert data.images.names == [str(pictures / f"{at}.png") for at in range(5)]
    assert data.labels[0].counts == {"background": 120 * 160}
    disc = shapely.Point(30, 90).buffer(10, 64)
    shapes = [shapely.Polygon(RING), box(90, 60, 120, 80), disc, box(150, 0, 160, 10)]
    expected = burned(shapes, ["cat", "dog", "dog", ""], fill="background")
    assert np.array_equal(mosaic(data.take(slice(2, 3)))[0], expected)
    assert len(read_dataset(pictures, polygons=pictures, background="none").images) == 1


def test_coco(pictures):
    images = [{"id": 9 - n, "file_name": f"{n}.png", "height": 120, "width": 160} for n in range(5)]
    annotations = [
        {"image_id": 8, "category_id": 7, "segmentation": [np.ravel(RING).tolist(), [1, 1]]},
        {"image_id": 8, "category_id": 7, "segmentation": {"counts": ""}, "bbox": [90, 60, 9, 9]},
    ]
    coco = {"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "cat"}]}
    data = read_dataset(pictures, polygons=(path := write_json(pictures / "all.json", coco)))
    expected = burned([shapely.Polygon(RING), box(90, 60, 99, 69)], ["cat", ""], fill="background")
    assert np.array_equal(mosaic(data.take(slice(1, 2)))[0], expected) and len(data.images) == 5
    for change, message in [
        ({"annotations": annotations[1:]}, "only boxes or run-length masks"),
        ({"images": [images[1] | {"width": 80}]}, "were drawn on 80×120"),
        ({"images": [images[1] | {"file_name": "x.png"}]}, "none of the images.*x.png"),
        ({"images": [*images, images[1] | {"file_name": "test/1.png"}]}, "both"),
    ]:
        with pytest.raises(DataError, match=message):
            read_dataset(pictures, polygons=write_json(path, coco | change))


def test_bad_input_is_named(scene, pictures, tmp_path, monkeypatch):
    good = write_layer(tmp_path / "good.gpkg", [box(0, 0, 9, 9)], a=["x"], b=["y"])
    away = write_layer(tmp_path / "away.gpkg", [box(900, 0, 909, 9)], "EPSG:4326", a=["x"])
    write_layer(lone := tmp_path / "lone.shp", [box(0, 0, 9, 9)], a=["x"])
    lone.with_suffix(".shx").unlink()
    (tmp_path / "cut.geojson").write_text('{"features": [')
    (tmp_path / "text.shp").write_text("not a shapefile")
    degrees = {"features": features([on_ground(box(0, 0, 9, 9), "EPSG:4326")], [{"a": "x"}])}
    unknown = degrees | {"crs": {"properties": {"name": "the parish grid"}}}
    for image, path, column, message in [
        (scene, good, None, "good.gpkg: .*`label_column`. It has a, b"),
        (scene, good, "c", "good.gpkg: .*its fields are: a, b"),
        (scene, away, "a", "away.gpkg: none of its shapes lies on"),
        (scene, lone, "a", "lone.shp: .*needs its .shx"),
        (scene, tmp_path / "gone.shp", "a", "gone.shp: there is no such file"),
        (scene, tmp_path / "cut.geojson", "a", "cut.geojson: it is not valid JSON"),
        (scene, tmp_path / "text.shp", "a", "text.shp: it is damaged"),
        (scene, "", "a", "there is no such file"),
        (scene, scene, "a", "scene.gtif: it holds no shapes"),
        (scene, write_json(tmp_path / "grid.json", unknown), "a", "grid.json: .*has no code"),
        (pictures / "0.png", good, "a", "0.png has none"),
        (pictures / "0.png", write_json(tmp_path / "d.json", degrees), "a", "0.png: .*in degrees"),
        (good, good, "a", "good.gpkg: "),
    ]:
        with pytest.raises(DataError, match=message):
            read_dataset(image, polygons=path, label_column=column)
    with pytest.raises(DataError, match="lone scene needs"):
        read_dataset(scene, segment=True)
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    for name in [name for name in sys.modules if name.startswith("patchpool.datasets.polygons")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(PatchPoolError, match="'geo' extra"):
        read_dataset(scene, polygons=good)


@pytest.fixture
def fields(tmp_path, monkeypatch):
    """A scene of three stripes, with 30 small squares on them."""
    monkeypatch.setitem(settings.STEPS, "fast", 60)
    rng, classes = generator(3), np.arange(240) // 80
    noise = rng.normal(0, 60, (250, 240, 5))
    pixels = (rng.uniform(500, 3000, (3, 5))[classes] + noise).astype(np.int16)
    corners = [(x, y) for x in range(15, 240, 40) for y in range(20, 250, 50)]
    squares = [box(x, y, x + 5, y + 4) for x, y in corners]
    names = [NAMES[classes[x]] for x, _ in corners]
    write_layer(tmp_path / "water.gpkg", squares[-5:], "EPSG:4326", cover=names[-5:])
    write_layer(tmp_path / "fields.gpkg", squares, "EPSG:4326", cover=names)
    return write_geotiff(tmp_path / "scene.tif", pixels), tmp_path / "fields.gpkg"


@pytest.mark.slow
def test_held_out_polygons_are_in_no_window_that_is_learned(fields, monkeypatch):
    holdouts, hold_out = [], pipeline.hold_out_images

    def recording(*arguments):
        holdouts.append(hold_out(*arguments))
        return holdouts[-1]

    monkeypatch.setattr(pipeline, "hold_out_images", recording)
    monkeypatch.setattr(reader, "_CELL", 57)  # So that some polygons have two windows.
    data = read_dataset(fields[0], polygons=fields[1])
    model = PatchPoolSegmenter(preset="fast", n_jobs=1).fit(*data)
    ((learning, judged, _),) = holdouts
    held = sum(sum(mask.counts.values()) for mask in judged.labels)
    assert held + sum(np.count_nonzero(each.labels != UNLABELLED) for each in learning) == 30 * 20
    assert len(data.images) > 30 and held >= 5 * 20 and held % 20 == 0
    assert len(judged.images) == np.isin(data.groups, [mask.group for mask in judged.labels]).sum()
    assert model.expected_["mean_iou"] > 0.9 and model.class_names_ == NAMES


@pytest.mark.slow
def test_from_polygons_to_scores_and_a_map(fields, tmp_path, capsys):
    def command(*words):
        status, (out, err) = run([*map(str, words), "--threads=1", "--json"]), capsys.readouterr()
        return json.loads(out) if status == 0 else err

    (scene, polygons), model = fields, tmp_path / "cover.safetensors"
    assert "--segment" in command("train", scene, "--polygons", polygons, "-o", model)
    training = ["train", scene, "--segment", "--preset=fast", "--polygons", polygons, "-o"]
    assert "also an input" in command(*training, polygons)
    trained = command(*training, model)
    assert trained["ground_resolution"] == pytest.approx([10, 10], rel=1e-3)
    scores = command("evaluate", model, scene, "--polygons", tmp_path / "water.gpkg")
    assert scores["by_class"]["water"]["pixels"] == 100 and scores["pixel_accuracy"] > 0.9
    summary = command("scan", model, scene, "-o", tmp_path / "map.tif", "--min-area=1000m2")
    assert [each["label"] for each in summary["legend"]] == NAMES
    assert [each["share"] for each in summary["legend"]] == pytest.approx([1 / 3] * 3, abs=0.1)
