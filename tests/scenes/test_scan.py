import csv
import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor
from rasterio.control import GroundControlPoint
from synthetic import SMALL, fit, stripes

from patchpool import DataError, OptionError, PatchPoolError
from patchpool.images import as_images
from patchpool.model.prediction import predict
from patchpool.model.storage import save_model
from patchpool.scenes import answers, scan_scene
from patchpool.scenes.scene import open_scene
from patchpool.scenes.tiling import Tiling
from patchpool.shards import open_executor

SIDE = 24
TRANSFORM = rasterio.Affine(10, 1, 500_000, 2, -10, 4_000_000)


def mosaic(bands=3):
    """Three rows of four tiles, whose classes count 0, 1, 2 in reading order."""
    tiles = stripes(4, shape=(SIDE, SIDE, bands), seed=1)[0]
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, 3)])


CLASSES = np.arange(12).reshape(3, 4) % 3


@pytest.fixture(scope="module")
def model():
    return fit(*stripes(), **SMALL).model


@pytest.fixture(scope="module")
def deep_model():
    images, labels = stripes(shape=(SIDE, SIDE, 4))
    return fit(images * np.float32(10) + 5, labels, **SMALL, bands=[1, 2]).model


def scan(model, scene, name="map.png", **options):
    with open_executor(threads=2) as executor:
        summary = scan_scene(model, scene, scene.with_name(name), executor, **options)
    with open(summary["table"], newline="", encoding="utf-8") as file:  # noqa: PTH123
        return summary, list(csv.DictReader(file))


def predicted(model, crops, **options):
    with open_executor(threads=1) as executor:
        return predict(model, as_images(crops), executor, **options)


def crops_of(pixels, table):
    corners = [(int(row["top"]), int(row["left"])) for row in table]
    return [pixels[top : top + SIDE, left : left + SIDE] for top, left in corners]


def write_geotiff(path, pixels, mask=None, **profile):
    height, width, count = pixels.shape
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM} | profile
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **profile
    ) as out:
        out.write(np.moveaxis(pixels, 2, 0))
        if mask is not None:
            out.write_mask(mask)
    return path


@pytest.fixture
def png(tmp_path):
    Image.fromarray(mosaic()).save(tmp_path / "scene.png")
    return tmp_path / "scene.png"


def test_the_map_shows_each_tile_in_its_legends_colour(model, png):
    summary, table = scan(model, png)
    assert json.loads(json.dumps(summary)) == summary
    with Image.open(summary["map"]) as picture:
        np.testing.assert_array_equal(picture, CLASSES)
        colours = np.asarray(picture.convert("RGBA"))[..., :3]
    for entry in summary["legend"]:
        assert (colours[entry["value"] == CLASSES] == ImageColor.getrgb(entry["colour"])).all()
        assert (entry["label"], entry["tiles"]) == (f"class {entry['value']}", 4)
    assert [row["label"] for row in table] == [f"class {n}" for n in CLASSES.ravel()]


def test_the_tile_defaults_to_the_training_images_size(model, png):
    summary, _ = scan(replace(model, record=replace(model.record, native_size=[30, 40])), png)
    assert summary["tile"] == summary["stride"] == [30, 40]
    assert (summary["rows"], summary["columns"], summary["uncovered"]) == (3, 3, [0, 0])
    assert sum(entry["area"] for entry in summary["legend"]) == 72 * 96
    assert scan(model, png, stride=30)[0]["uncovered"] == [18, 12]


def starts(side, tile, stride):
    """Each stride's tile, and one at the edge unless there are gaps anyway."""
    return sorted({*range(0, side - tile + 1, stride), *[side - tile] * (stride <= tile)})


@pytest.mark.parametrize(("tile", "stride"), [((24, 24), (7, 13)), ((31, 17), (40, 5))])
def test_each_tile_is_answered_as_its_crop(model, tmp_path, monkeypatch, tile, stride):
    monkeypatch.setattr(answers, "_PIECE_BYTES", 6000)
    monkeypatch.setattr(answers, "_TILES_PER_THREAD", 1)
    tifffile.imwrite(tmp_path / "scene.tif", mosaic(), tile=(16, 16), compression="zlib")
    crops = [
        mosaic()[top : top + tile[0], left : left + tile[1]]
        for top in starts(72, tile[0], stride[0])
        for left in starts(96, tile[1], stride[1])
    ]
    least = predicted(model, crops).probabilities.max(axis=1).mean()
    expected = predicted(model, crops, min_confidence=least)
    options = {"tile": tile, "stride": stride, "min_confidence": least}
    summary, table = scan(model, tmp_path / "scene.tif", "map.tif", **options)
    assert 0 < summary["unknown"] < len(table)
    drawn = tifffile.imread(summary["map"]).ravel()
    np.testing.assert_array_equal(drawn, np.where(expected.decisions < 0, 254, expected.decisions))
    found = [float(row["probability"]) for row in table]
    np.testing.assert_allclose(found, expected.probabilities.max(axis=1), atol=1e-6)
    assert [row["unfamiliar"] == "true" for row in table] == expected.unfamiliar.tolist()


PAIRS = st.tuples(st.integers(1, 30), st.integers(1, 30))


@given(tile=PAIRS, stride=PAIRS, spare=PAIRS, block=PAIRS, pixels=st.integers(0, 3000))
def test_pieces_hold_every_tile_once(tile, stride, spare, block, pixels):
    scene = tuple((np.array(tile) + spare - 1).tolist())
    tiling = Tiling(scene, tile, stride)
    every = list(map(starts, scene, tile, stride))
    seen = np.zeros(list(map(len, every)), int)
    for places, window in tiling.pieces(block, pixels):
        seen[places] += 1
        for axis in (0, 1):
            own = starts(window[axis].stop - window[axis].start, tile[axis], stride[axis])
            assert [window[axis].start + at for at in own] == every[axis][places[axis]]
            assert window[axis].stop <= scene[axis]
    assert seen.shape == tiling.shape and (seen == 1).all()


def bands_first(pixels):
    return np.moveaxis(pixels, 2, 0)


LAYOUTS = {
    "one strip": (mosaic(), {}),
    "big-endian": (mosaic() * np.uint16(200), {"byteorder": ">", "photometric": "rgb"}),
    "strips": (mosaic(), {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
    "tiles": (mosaic(), {"tile": (32, 16), "bigtiff": True}),
    "jpeg": (mosaic(), {"tile": (32, 32), "compression": "jpeg"}),
    "planes": (bands_first(mosaic()), {"photometric": "rgb", "planarconfig": "separate"}),
    "planar tiles": (
        bands_first(mosaic(5)),
        {"photometric": "minisblack", "planarconfig": "separate", "tile": (16, 16)},
    ),
    "pages": (bands_first(mosaic(5)), {"photometric": "minisblack"}),
    "compressed pages": (bands_first(mosaic(5)), {"compression": "zstd", "rowsperstrip": 9}),
    "rows as pages": (mosaic(5), {}),
    "bits": (mosaic()[..., 0] > 128, {}),
    "white is zero": (mosaic()[..., 0], {"photometric": "miniswhite"}),
    "palette": (mosaic()[..., 0], {"colormap": np.arange(768, dtype="u2").reshape(3, -1) * 85}),
    "alpha": (
        np.dstack([mosaic(), (mosaic()[..., 0] > 99) * np.uint8(255)]),
        {"photometric": "rgb", "extrasamples": ["unassalpha"]},
    ),
    "cmyk": (mosaic(4), {"photometric": "separated"}),
    "turned": (mosaic(), {"extratags": [(274, "H", 1, 6, True)]}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_window_is_a_crop_of_the_decoded_file(model, tmp_path, layout):
    path = tmp_path / "scene.tif"
    tifffile.imwrite(path, LAYOUTS[layout][0], **LAYOUTS[layout][1])
    whole = as_images([path])[0]
    with open_scene(path, model.pixel_format, 2) as scene:
        assert scene.size == whole.shape[:2]
        for window in (np.s_[5:41, 17:66], np.s_[33 : len(whole), 0 : whole.shape[1]]):
            np.testing.assert_array_equal(scene.read(window).pixels, whole[window])


@pytest.mark.parametrize(
    "layout", [{}, {"tile": (64, 64), "compression": "zlib"}, {"compression": "zlib"}]
)
def test_a_tiff_is_never_in_memory_whole(model, png, monkeypatch, layout):
    scan(model, png)
    monkeypatch.setattr(answers, "_PIECE_BYTES", 2**19)
    pixels = np.tile(mosaic(), (40, 20, 1))
    tifffile.imwrite(png.with_suffix(".tif"), pixels, **layout)
    tracemalloc.start()
    try:
        _, table = scan(model, png.with_suffix(".tif"), stride=(144, 96))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [row["label"] for row in table] == ["class 0"] * 400
    assert peak < pixels.nbytes / 3


def test_each_pixel_of_a_geotiff_is_centred_on_its_tile(model, tmp_path):
    scene = write_geotiff(tmp_path / "scene.tif", mosaic())
    summary, table = scan(model, scene, "map.tif", stride=(8, 12))
    with rasterio.open(summary["map"]) as drawn:
        assert drawn.crs.to_string() == summary["crs"] == "EPSG:32633"
        np.testing.assert_array_equal(drawn.read(1)[::3, ::2], CLASSES)
        assert drawn.colormap(1)[1][:3] == ImageColor.getrgb(summary["legend"][1]["colour"])
        for row in table:
            down, across = int(row["top"]) + SIDE / 2, int(row["left"]) + SIDE / 2
            centre = rasterio.transform.xy(TRANSFORM, down, across, offset="ul")
            assert drawn.xy(int(row["row"]), int(row["column"])) == pytest.approx(centre, abs=1e-6)
            assert (float(row["x"]), float(row["y"])) == pytest.approx(centre, abs=1e-6)


def test_the_last_tiles_end_at_the_edges(model, tmp_path):
    mask = np.ones((60, 90), bool)
    mask[0, -1] = False
    scene = write_geotiff(tmp_path / "scene.tif", mosaic()[:60, :90], mask)
    summary, table = scan(model, scene, "map.tif")
    assert (summary["rows"], summary["columns"], summary["no_data"]) == (3, 4, 1)
    assert table[3]["status"] == "no data"
    assert (table[-1]["top"], table[-1]["left"]) == ("36", "66")
    centre = rasterio.transform.xy(TRANSFORM, 48, 78, offset="ul")
    assert (float(table[-1]["x"]), float(table[-1]["y"])) == pytest.approx(centre, abs=1e-6)
    area = (60 * 90 - 24 * 18) * abs(TRANSFORM.determinant)
    assert sum(entry["area"] for entry in summary["legend"]) == pytest.approx(area, rel=0.002)


def test_its_own_table_is_replaced_until_it_is_edited(model, png):
    for _ in range(2):
        scan(model, png)
    table = png.with_name("map.csv")
    table.write_text(edited := table.read_text().replace("class 0", "class 1", 1))
    with pytest.raises(OptionError, match="has been edited"):
        scan(model, png)
    assert table.read_text() == edited


def test_an_earlier_maps_names_do_not_outlive_it(model, png):
    names = png.with_name("map.tif.aux.xml")
    scan(model, write_geotiff(png.with_name("located.tif"), mosaic()), "map.tif")
    assert f"<Category>{model.task.names[2]}</Category>" in names.read_text()
    scan(model, png, "map.tif")
    assert not names.exists()


@pytest.mark.parametrize("option", [{"min_area": 5}, {"any_resolution": True}])
def test_a_segmenters_options_are_refused(model, png, option):
    with pytest.raises(OptionError, match="goes with a segmenter"):
        scan(model, png, **option)


def test_ground_control_points_move_with_the_map(model, tmp_path):
    points = [GroundControlPoint(y, x, x, -y) for y, x in [(12, 12), (12, 36), (60, 12)]]
    scene = write_geotiff(tmp_path / "scene.tif", mosaic(), transform=None, gcps=points)
    with rasterio.open(scan(model, scene, "map.tif")[0]["map"]) as drawn:
        moved, crs = drawn.gcps
    assert [(p.row, p.col, p.x) for p in moved] == [(0.5, 0.5, 12), (0.5, 1.5, 36), (2.5, 0.5, 12)]
    assert crs == "EPSG:32633"


@pytest.mark.parametrize("way", ["value", "sparse", "mask", "alpha"])
def test_no_data_stays_no_data(model, tmp_path, way):
    pixels, valid = mosaic().clip(1), np.full((72, 96), 255, np.uint8)
    valid[:16, :16] = valid[30, 50] = 0
    pixels[valid == 0] = 0
    pixels[60, 60, 2] = 0  # A shadow in one band is data.
    options = {
        "value": {"nodata": 0},
        "sparse": {
            "nodata": 0,
            "sparse_ok": True,
            "tiled": True,
            "blockxsize": 16,
            "blockysize": 16,
        },
        "mask": {"mask": valid},
        "alpha": {"photometric": "rgb", "alpha": "yes"},
    }[way]
    pixels = np.dstack([pixels, valid]) if way == "alpha" else pixels
    summary, table = scan(
        model, write_geotiff(tmp_path / "scene.tif", pixels, **options), "map.tif"
    )
    with rasterio.open(summary["map"]) as drawn:
        found = drawn.read(1, masked=True)
    assert np.flatnonzero(found.mask).tolist() == [0, 6] and (found == CLASSES).all()
    assert [n for n, row in enumerate(table) if row["status"] == "no data"] == [0, 6]
    assert table[0]["label"] == table[0]["probability"] == ""


def test_only_the_bands_in_use_can_be_missing(deep_model, tmp_path):
    pixels = mosaic(4) * np.float32(10) + 5
    pixels[0, 0, 0], pixels[0, 24, 1], pixels[0, 48, 2], pixels[0, 72, 3] = [np.nan, -9999] * 2
    pixels[48:, 72:] *= 1000
    summary, table = scan(deep_model, write_geotiff(tmp_path / "scene.tif", pixels, nodata=-9999))
    assert [row["status"] for row in table] == ["no data"] * 2 + ["ok"] * 9 + ["refused"]
    with Image.open(summary["map"]) as picture:
        assert np.flatnonzero(np.asarray(picture.convert("RGBA"))[..., 3] == 0).tolist() == [
            0,
            1,
            11,
        ]


def test_a_fourth_band_marked_as_alpha_is_data_for_a_model_of_four(tmp_path):
    model = fit(*stripes(shape=(SIDE, SIDE, 4)), **SMALL).model
    pixels = mosaic(4)
    pixels[0, 0, 3] = 0
    scene = write_geotiff(tmp_path / "scene.tif", pixels, photometric="rgb", alpha="yes")
    np.testing.assert_array_equal(tifffile.imread(scan(model, scene, "map.tif")[0]["map"]), CLASSES)


def test_another_scale_must_be_stated(deep_model, tmp_path):
    scale = deep_model.pixel_format.scale
    scene = write_geotiff(tmp_path / "scene.tif", (mosaic(4) * np.float32(10) + 5) * 1000)
    with pytest.raises(DataError, match=r"scene\.tif: no tile.*`input_range`"):
        scan(deep_model, scene)
    _, table = scan(deep_model, scene, input_range=(1000 * scale.low, 1000 * scale.high))
    assert [row["label"] for row in table] == [f"class {n}" for n in CLASSES.ravel()]


@pytest.mark.parametrize("targets", [1, 2])
def test_regressor(png, targets):
    values = (np.arange(60) % 3)[:, None] * [10.0, -1.0][:targets]
    model = fit(stripes()[0], values.squeeze(), regression=True, **SMALL).model
    summary, table = scan(model, png)
    expected = predicted(model, crops_of(mosaic(), table)).scores
    found = [float(row["value" if targets == 1 else "value_2"]) for row in table]
    np.testing.assert_allclose(found, expected[:, -1], atol=1e-5)
    with Image.open(summary["map"]) as picture:
        brightest = np.asarray(picture.convert("RGB")).reshape(-1, 3)[expected[:, 0].argmax()]
    assert tuple(brightest) == ImageColor.getrgb(summary["legend"][-1]["colour"])
    assert summary["legend"][-1]["value"] == pytest.approx(expected[:, 0].max())
    for scene in (png, write_geotiff(png.with_suffix(".tif"), mosaic())):
        drawn = tifffile.imread(scan(model, scene, "map.tif")[0]["map"])
        np.testing.assert_allclose(drawn.reshape(expected.shape), expected, atol=1e-5)


def test_many_classes_and_names_that_look_like_formulas(model, png):
    weights = np.pad(model.head.weights, [(0, 0), (297, 0)])
    bias = np.r_[np.full(297, -99, np.float32), model.head.bias]
    many = replace(
        model,
        task=replace(model.task, classes=np.array([f"={number}" for number in range(300)])),
        head=replace(model.head, weights=weights, bias=bias),
    )
    for scene in (png, write_geotiff(png.with_suffix(".tif"), mosaic())):
        summary, table = scan(many, scene, "map.tif")
        np.testing.assert_array_equal(tifffile.imread(summary["map"]), CLASSES + 297)
    assert table[0]["label"] == "'=297"
    assert len({entry["colour"] for entry in summary["legend"]}) == 300
    with Image.open(scan(many, png)[0]["map"]) as picture:
        assert picture.getpixel((0, 0))[:3] == ImageColor.getrgb(summary["legend"][297]["colour"])


def test_nothing_is_overwritten_by_accident(model, png):
    png.with_name("link.png").symlink_to(png)
    png.with_name("labels.csv").write_text("path,label\n")
    before = {path: path.read_bytes() for path in png.parent.iterdir()}
    for options in (
        {"name": "scene.png"},
        {"name": "link.png"},
        {"name": "labels.png"},
        {"table_path": png},
        {"table_path": png.with_name("map.png")},
    ):
        with pytest.raises(OptionError, match="overwrit"):
            scan(model, png, **options)
    assert {path: path.read_bytes() for path in png.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tile": 0}, OptionError, "tile must be"),
        ({"stride": (1, 2, 3)}, OptionError, "stride must be"),
        ({"stride": 1.5}, OptionError, "stride must be"),
        ({"name": "map.jpg"}, OptionError, "must end in"),
        ({"min_confidence": 2}, OptionError, "from 0 to 1"),
        ({"tile": 80}, DataError, "72 pixels high and 96 wide, too small"),
    ],
)
def test_bad_options(model, png, options, error, message):
    with pytest.raises(error, match=message):
        scan(model, png, **options)
    assert list(png.parent.iterdir()) == [png]


def test_bad_scenes(model, tmp_path, monkeypatch, caplog):
    path = tmp_path / "scene.tif"
    with pytest.raises(DataError, match=r"scene\.tif: No such file"):
        scan(model, path)
    tifffile.imwrite(path, mosaic(), compression="zlib", rowsperstrip=8)
    content = path.read_bytes()
    for damaged, message in [(content[:-99], "truncated"), (content[:-99] + bytes(99), "damaged")]:
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=rf"scene\.tif: it is {message}"):
            scan(model, path)
    path.write_bytes(content[:250])
    with pytest.raises(DataError, match=r"scene\.tif: it is truncated"):
        scan(model, path)
    assert not caplog.records
    with pytest.raises(DataError, match=r"scene\.tif: it has 5 bands"):
        scan(model, write_geotiff(path, mosaic(5)))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(PatchPoolError, match=r"pip install '\.\[geo\]'"):
        scan(model, path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_process_that_has_not_used_gdal_yet_keeps_the_coordinates(model, tmp_path):
    scene = write_geotiff(tmp_path / "scene.tif", mosaic())
    save_model(model, saved := tmp_path / "model.safetensors")
    command = [sys.executable, "-m", "patchpool", "scan", saved, scene, "-o", tmp_path / "map.tif"]
    assert "ERROR" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    with rasterio.open(tmp_path / "map.tif") as written:
        assert written.crs == "EPSG:32633"
        assert written.transform == rasterio.Affine(240, 24, 500_000, 48, -240, 4_000_000)
