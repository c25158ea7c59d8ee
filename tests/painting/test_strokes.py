"""Strokes, their files, and what can be done to them. Nothing here learns."""

import os

import numpy as np
import pytest
import tifffile
from image_files import save
from painting.easel import SIDE, Easel, down, lay, thirds
from seeds import generator

from patchpool import read_dataset
from patchpool.cli import run
from patchpool.datasets.legend import survey_masks
from patchpool.errors import DataError, OptionError
from patchpool.painting import large
from patchpool.painting.classes import CLASSES_FILE
from patchpool.painting.editing import ORIGINALS
from patchpool.painting.large import whole
from patchpool.painting.saving import as_painted as for_training
from patchpool.painting.strokes import Strokes
from patchpool.shards import open_executor
from patchpool.training.options import SegmenterOptions


def as_train_reads(folder):
    """Give the name of each pixel's class, or "", by the name of each image that has a mask."""
    data, options = for_training(read_dataset(folder, segment=True), SegmenterOptions())
    with open_executor(threads=1) as executor:
        legend = survey_masks(data.labels, classes=options.classes, executor=executor).legend
    names = np.array([*legend.names, *[""] * 256])
    return {
        os.path.relpath(name, folder): names[legend.read(mask)]
        for name, mask in zip(data.images.names, data.labels, strict=True)
    }


def as_painted(easel, row=0):
    labels = easel.labels(row)
    names = [slot.name for slot in easel.studio.editor.now.classes.slots]
    return np.array([*names, *[""] * 256])[labels]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(4))
def test_a_brush_covers_the_pixels_within_its_radius(seed):
    rng, size = generator(seed), (300, 530)
    points, width = rng.uniform(-50, 560, (seed + 1, 2)), rng.uniform(2, 90)
    points[0] = rng.uniform(0, 300, 2)
    centres = np.indices(size).transpose(1, 2, 0) + 0.5
    distances = np.linalg.norm(centres - points[0], axis=2)
    for start, way in zip(points, np.diff(points, axis=0), strict=False):
        along = ((centres - start) @ way / (way @ way)).clip(0, 1)[..., None]
        distances = np.minimum(distances, np.linalg.norm(centres - start - along * way, axis=2))
    strokes = Strokes(size).brushed(points, width, 3)
    assert np.array_equal(strokes.read(whole(size)) == 3, distances <= width / 2)
    shrunk = np.zeros((38, 67), bool)
    shrunk[tuple(np.argwhere(distances <= width / 2).T // 8)] = True
    assert np.array_equal(strokes.read(whole(size), 8) == 3, shrunk)
    assert not strokes.brushed(points, width, 255).cells


@pytest.mark.parametrize(
    "paths",
    [
        ["a.png", "b.jpg", "c.png"],
        ["images/a.png", "images/b.png"],
        ["day1/7.png", "day2/7.png"],
        ["7.jpg", "7.png", "v1.2 é.tif"],
        ["train/images/a.png", "train/images/b.png", "test/images/a.png"],
    ],
)
def test_train_reads_the_strokes_and_their_names(tmp_path, paths):
    before = contents(folder := lay(tmp_path / "set", paths))
    easel = Easel(folder, "unused", "=a, b", "1")
    rows = range(len(easel.studio.canvases))
    for row in rows:
        easel.paint("=a, b", down(0), row, 3 + row)
        easel.paint("1", down(2), row)
    found, again = as_train_reads(folder), Easel(folder)
    assert len(found) == len(rows) == len([path for path in paths if "test" not in path])
    for row, canvas in enumerate(easel.studio.canvases):
        assert np.array_equal(found[canvas.path], as_painted(easel, row))
        assert np.array_equal(again.labels(row), easel.labels(row))
    assert again.names() == ["unused", "=a, b", "1"] and before.items() <= contents(folder).items()


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("masks/{}.png", [0, 1, 2]),
        ("labels/{}.tif", np.array([0, 300, 7], np.uint16)),
        ("images/{}_mask.png", [0, 255, 255]),
        ("images/{}.tif", [0, 1, 2]),
        ("masks/{}.bmp", [[0, 0, 0], [255, 0, 0], [0, 255, 0]]),
    ],
)
def test_existing_masks_are_corrected_in_their_own_form_and_kept(tmp_path, name, table):
    folder = lay(tmp_path / "set", ["images/a.png", "images/b.png", "images/c.png"])
    for each in "ab":
        save(
            folder / name.format(each), np.array(table, getattr(table, "dtype", "u1"))[thirds()[1]]
        )
    original, before = (folder / name.format("a")).read_bytes(), as_train_reads(folder)
    easel, image = Easel(folder), (folder / "images/a.png").read_bytes()
    assert np.array_equal(as_painted(easel), before["images/a.png"])
    easel.edit("add_class", "new")
    for row in (0, 2):
        easel.paint("new", down(0), row, 12)
        easel.paint(easel.names()[0], down(1), row)
        easel.paint(None, [[0, 0], [90, 90]], row)
    found = as_train_reads(folder)
    assert np.array_equal(found["images/b.png"], before["images/b.png"])
    for row, each in ((0, "a"), (2, "c")):
        assert np.array_equal(found[f"images/{each}.png"], as_painted(easel, row))
        assert np.array_equal(Easel(folder).labels(row), easel.labels(row))
    assert list(contents(folder / ORIGINALS).values()) == [original]
    assert (folder / "images/a.png").read_bytes() == image


def test_undoing_everything_goes_back_through_every_state(tmp_path):
    easel, rng = Easel(folder := lay(tmp_path / "set"), "a", "b", "c"), generator()

    def now():
        return easel.names(), [as_painted(easel, row).tolist() for row in (0, 1)]

    states, steps = [now()], []
    for turn in range(14):
        if turn in (6, 9):
            change = ("merge_class", "b", "a") if turn == 6 else ("add_class", "d")
            step = easel.edit(*change)["step"]
        else:
            name = [None, *easel.names()][rng.integers(len(easel.names()) + 1)]
            step = easel.paint(name, rng.uniform(0, SIDE, (3, 2)).tolist(), turn % 2, 15)
        if step is not None:
            steps.append(step)
            states.append(now())
    undone = []
    for step, state in zip(steps[::-1], states[-2::-1], strict=True):
        undone.append(easel.edit("undo", step)["step"])
        assert now() == state
    assert not list((folder / "masks").iterdir())
    for step, state in zip(undone[::-1], states[1:], strict=True):
        assert not easel.edit("undo", step)["refused"] and now() == state


def test_an_undo_spares_what_another_tab_has_done_since(tmp_path):
    easel = Easel(lay(tmp_path / "set"), "a")
    added = easel.edit("add_class", "b")["step"]
    first = easel.paint("a", [[48, 0], [48, SIDE]])
    easel.paint("b", down(1))
    theirs = easel.labels() == 1
    assert easel.edit("undo", first)["refused"] and easel.edit("undo", added)["refused"]
    assert np.array_equal(easel.labels() != 255, theirs) and easel.names() == ["a", "b"]
    easel.edit("rename_class", "a", "z")
    with pytest.raises(OptionError, match="no longer a class “a”"):
        easel.paint("a", down(0))
    with pytest.raises(OptionError, match="has strokes"):
        easel.edit("remove_class", "b")


def test_two_servers_build_on_each_others_files(tmp_path):
    one, other = Easel(folder := lay(tmp_path / "set")), Easel(folder)
    for easel, name, third in ((one, "a", 0), (other, "b", 1), (one, "c", 2)):
        easel.edit("add_class", name)
        easel.paint(name, down(third))
    assert as_painted(other)[48, [16, 48, 80]].tolist() == ["a", "b", "c"]


def test_a_mask_that_is_not_understood_is_never_replaced(tmp_path):
    Easel(folder := lay(tmp_path / "set"), "a", "b").paint("a", down(0))
    save(folder / "masks/b.png", np.full((SIDE, SIDE), 9, np.uint8))
    save(folder / "masks/c.png", np.ones((5, 7), np.uint8))
    (folder / "masks/a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    before = contents(folder)
    with pytest.warns(UserWarning, match="2 masks cannot be used"):
        easel = Easel(folder)
    for row, why in enumerate(["masks/a.png", "masks/b.png: it holds 9", "its mask is 7×5"]):
        with pytest.raises(DataError, match=why):
            easel.paint("a", down(0), row)
    assert contents(folder) == before


def test_strokes_whose_image_has_gone_are_left_alone(tmp_path):
    Easel(folder := lay(tmp_path / "set"), "a").paint("a", down(0))
    (folder / "a.png").unlink()
    assert Easel(folder).state()["painted"] == [] and (folder / "masks/a.png").exists()


def test_white_in_a_large_mask_stays_a_class(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "MOST_WHOLE_PIXELS", 1000)
    folder = lay(tmp_path / "set", ["images/a.tif"])
    save(folder / "masks/a.tif", (thirds()[1] > 0).astype(np.uint8) * 255)
    (easel := Easel(folder)).paint("background", down(2))
    found = as_train_reads(folder)["images/a.tif"]
    assert found[48, [48, 80]].tolist() == ["foreground", "background"]
    assert easel.studio.pixels.is_large(0)


def test_a_stroke_that_cannot_be_written_is_not_shown_as_saved(tmp_path):
    easel = Easel(folder := lay(tmp_path / "set"), "a")
    (folder / "masks").write_text("in the way")
    with pytest.raises(DataError, match="masks"):
        easel.paint("a", down(0))
    assert easel.state()["painted"] == []


def test_sixteen_bits_and_many_bands_are_shown_as_asked(tmp_path):
    (folder := tmp_path / "set").mkdir()
    pixels = generator().integers(0, 4096, (40, 50, 6)).astype(np.uint16)
    tifffile.imwrite(folder / "a.tif", pixels, photometric="minisblack", planarconfig="contig")
    easel, shades = Easel(folder), pixels / 4095 * 255
    assert np.abs(easel.tile("image", bands="5,0,2") - shades[..., [5, 0, 2]]).max() < 1
    expected = ((shades[..., 3] * 2 - 128) / 2 + 128).clip(0, 255)
    assert (
        np.abs(easel.tile("image", bands="3", brightness="1", contrast="-1") - expected).max() < 1
    )
    assert Easel(folder, bands=(6, 2)).studio.about()["bands"] == [6, 2]


@pytest.mark.parametrize("most", [1000, 10_000])
def test_gaps_in_a_scene_are_shown_as_black(tmp_path, monkeypatch, most):
    monkeypatch.setattr(large, "MOST_WHOLE_PIXELS", most)
    (folder := tmp_path / "set").mkdir()
    (image := thirds()[0])[:20] = 255
    tifffile.imwrite(folder / "a.tif", image, extratags=[(42113, "s", 0, "255", True)])
    shown = Easel(folder).tile("image", bands="0,1,2")
    assert not shown[:20].any() and np.array_equal(shown[20:], image[20:])


def test_strokes_on_a_huge_tiff_stay_small_and_train_reads_their_windows(tmp_path):
    (folder := tmp_path / "set").mkdir()
    tile = thirds(side=512)[0]
    tiles = (tile if at in (0, 39 * 40 + 39) else None for at in range(40 * 40))
    shape = 20_000, 20_000, 3
    tifffile.imwrite(
        folder / "a.tif", tiles, shape=shape, dtype="u1", tile=(512, 512), compression=8
    )
    easel = Easel(folder, "a", "b")
    easel.paint("a", [[10, 20], [300, 20]])
    easel.paint("b", [[19_990, 19_000], [19_990, 20_500]])
    assert (folder / "masks/a.tif").stat().st_size < 100_000
    assert np.array_equal(easel.tile("image", y=39, x=39, bands="0,1,2"), tile[:32, :32])
    assert set(np.unique(easel.tile("strokes", level=6))) == {0, 1, 255}
    assert Easel(folder).studio.editor.now.masks[0].cells == easel.studio.editor.now.masks[0].cells
    found = as_train_reads(folder)
    assert len(found) == 4 and np.count_nonzero(found["a.tif at 0,0"] == "a") > 1000
    assert sum(np.count_nonzero(each == "b") for each in found.values()) in range(5000, 6100)
    (folder / CLASSES_FILE).unlink()
    assert Easel(folder).names() == ["1", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["set/a.png"], "set/a.png: it is not a folder"),
        (["empty"], "holds no images"),
        (["set", "-o", "set/a.png"], "set/a.png"),
        (["set", "--bands", "9"], "band 9"),
        (["set", "--pixel-size", "big"], "--pixel-size"),
        (["damaged"], CLASSES_FILE),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    lay(tmp_path / "set")
    (tmp_path / "empty").mkdir()
    (lay(tmp_path / "damaged") / CLASSES_FILE).write_text('{"order": [3]}')
    before = contents(tmp_path)
    assert run(["paint", *arguments, "--no-browser"]) != 0
    assert message in capsys.readouterr().err and contents(tmp_path) == before
