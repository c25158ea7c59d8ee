"""The model that follows the strokes, and the one that is saved."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from image_files import save
from label_tab import ask
from painting.easel import SIDE, Easel, down, lay, thirds
from seeds import generator

import patchpool
from patchpool.cli import run
from patchpool.images import PixelFormat
from patchpool.model.outlining import outline
from patchpool.network.layers import Maps
from patchpool.painting import large, maps, pixels, pupil, saving
from patchpool.painting.collage import Collage
from patchpool.segmentation import settings
from patchpool.segmentation.examples import Example

TRUTH = thirds()[1]


def test_a_collage_keeps_labels_with_their_pixels_and_makes_classes_meet(monkeypatch):
    monkeypatch.setattr(settings, "RELIT", 0)
    examples = [
        Example(np.full((70, 70, 1), 99 * at, "u1"), np.full((70, 70), at, "u1")) for at in (0, 1)
    ]
    size = PixelFormat(70, 70, 1, "uint8", (0,), (1,))
    shades, labels = Collage(examples, size, 2, "none", generator()).draw(200, generator(1))
    assert np.array_equal(shades[..., 0], 99 * labels)
    assert 0.3 < np.ptp(labels, axis=(1, 2)).mean() < 0.7


def test_the_map_follows_strokes_as_classes_come_and_go(tmp_path):
    easel = Easel(lay(tmp_path / "set"), "a", "b")
    easel.paint("a", down(0))
    assert (easel.settle() == 255).all()
    easel.paint("b", down(1))
    assert not easel.state()["fresh"]
    assert (easel.settle() == TRUTH)[TRUTH < 2].mean() > 0.85 and easel.state()["fresh"]
    easel.edit("add_class", "c")
    step = easel.paint("c", down(2))
    assert ((found := easel.settle(1)) == TRUTH).mean() > 0.85
    assert [each["area"] for each in easel.state(1)["classes"]] == np.bincount(found.flat).tolist()
    is_edge = easel.tile("outlines", 1) != 255
    assert is_edge[:, 1:][found[:, 1:] != found[:, :-1]].all() and is_edge.mean() < 0.2
    doubt = 255 - easel.tile("doubt", 1)
    assert doubt[is_edge].mean() > 3 * doubt[~is_edge].mean()
    easel.edit("undo", step)
    assert set(np.unique(easel.settle())) == {0, 1}


@pytest.mark.slow
def test_an_erased_mistake_is_forgotten(tmp_path):
    easel = Easel(lay(tmp_path / "set"), "a", "b")
    easel.paint("a", down(0))
    easel.paint("b", down(1))
    easel.settle()
    learner = easel.studio.tutor._pupil
    before = learner._values()
    easel.paint("a", down(2))
    assert (easel.settle()[TRUTH == 2] == 0).mean() > 0.8
    easel.paint(None, down(2), width=9)
    learner.study(easel.studio.editor.now.masks)
    assert all(np.array_equal(own, learner.descent.values[name]) for name, own in before.items())


@pytest.mark.slow
def test_the_hardest_image_is_suggested_and_bad_ones_are_passed_over(tmp_path):
    folder = lay(tmp_path / "set")
    save(folder / "d.png", thirds()[0][:, np.argsort(np.arange(SIDE) // 8 % 4, kind="stable")])
    (folder / "e.png").write_bytes(b"not an image")
    easel = Easel(folder, "a", "b", "c")
    save(folder / "masks/b.png", np.ones((5, 7), np.uint8))
    easel.state(1)
    for third, name in enumerate("abc"):
        easel.paint(name, down(third))
    easel.settle()
    assert easel.state()["suggested"] == [3, 2] and easel.state(4)["classified"] == 0


@pytest.mark.slow
def test_memory_is_bounded_and_a_rare_class_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(pupil, "_MOST_CELLS", 8)
    monkeypatch.setattr(pixels, "_CACHE_BYTES", 3 * SIDE * SIDE * 3)
    easel = Easel(lay(tmp_path / "set", [f"{at:02}.png" for at in range(30)]), "rare", "b")
    easel.paint("rare", down(0))
    for row in range(1, 30):
        easel.paint("b", down(1), row)
    assert (easel.settle(5) == TRUTH)[TRUTH < 2].mean() > 0.85
    assert len(easel.studio.tutor._pupil._examples) == 8 and len(easel.studio.pixels._cache) == 4


@pytest.mark.slow
def test_a_large_tiff_is_classified_in_blocks_as_it_would_be_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "MOST_WHOLE_PIXELS", 10_000)
    monkeypatch.setattr(maps, "_BLOCK", 256)
    monkeypatch.setattr(maps, "_LONE_BLOCK", 300)
    image = np.tile(thirds()[0], (5, 6, 1))[:450, :530]
    image = np.clip(image + generator().integers(-9, 9, image.shape), 0, 255).astype(np.uint8)
    (folder := tmp_path / "set").mkdir()
    tifffile.imwrite(folder / "a.tif", image, tile=(64, 64))
    easel = Easel(folder, "a", "b", "c")
    for third, name in enumerate("abc"):
        easel.paint(name, down(third))
    easel.settle(box=(0, 0, 100, 100))
    assert easel.state(box=(0, 0, 100, 100))["classified"] == 256**2
    found, expected = easel.settle(), outline(easel.studio.tutor.model, image, Maps()).classes
    assert np.array_equal(found, expected[:, :512])
    assert np.array_equal(easel.tile("classes", level=1), expected[::2, ::2])
    assert np.abs(easel.tile("image", level=3, bands="0").mean() - image[..., 0].mean()) < 2
    result = easel.save()["result"]
    assert result["estimate"] is None and saving.NO_ESTIMATE in result["warnings"]
    assert (
        run(["train", str(folder), "--segment", "--preset", "fast", "-o", str(easel.output)]) == 0
    )
    assert patchpool.load(easel.output).model_.task.names == ["a", "b", "c"]


@pytest.mark.slow
def test_the_saved_model_is_judged_only_on_images_that_it_had_not_seen(tmp_path):
    easel = Easel(lay(tmp_path / "set"), "left", "unused", "right")
    easel.paint("left", down(0))
    assert "two or more classes" in easel.save()["error"] and not easel.output.exists()
    easel.paint("right", down(2))
    assert easel.save()["result"]["estimate"] is None
    easel.paint("left", down(0), 1)
    easel.paint("right", down(2), 1)
    assert easel.save()["result"]["estimate"]["rate"] > 0.9
    segmenter = patchpool.load(easel.output)
    record = segmenter.model_.record
    assert (record.expected["images"], record.expected["blocks"], record.images) == (1, False, 2)
    assert saving.STROKES_ONLY in record.warnings
    assert segmenter.model_.task.names == ["left", "right"]


@pytest.mark.slow
def test_a_killed_server_loses_nothing_and_answers_only_its_page(tmp_path):
    command = [sys.executable, "-m", "patchpool", "paint", lay(tmp_path / "set"), "--no-browser"]
    stroke = {"row": 1, "points": down(0), "width": 5, "name": "a"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as server:
        try:
            link = server.stdout.readline().split()[-1]
            ask(link, "class/add", {"name": "a"})
            assert ask(link, "paint", stroke, Origin="http://other.test") == 403
            assert ask(link[:-2] + "/", "paint", stroke) == 403
            wrong = [{"row": -1}, {"row": "1"}, {"points": []}, {"points": [[1, float("nan")]]}]
            wrong += [{"points": [[0, 1e30]]}, {"width": 1e9}, {"name": "b"}, {"other": 1}]
            assert {ask(link, "paint", stroke | each) for each in wrong} == {400}
            tiles = ["image/3/0/0/0", "image/0/0/1/0", "image/0/99/0/0", "other/0/0/0/0"]
            tiles += ["image/0/0/0/0?bands=7", "image/0/0/0/0?contrast=nan"]
            assert {ask(link, f"tile/{each}") for each in tiles} == {400}
            assert ask(link, "paint", stroke)["step"] == 1
        finally:
            server.kill()
    easel = Easel(tmp_path / "set")
    assert easel.state()["painted"] == [1] and easel.labels(1)[48, 16] == 0
