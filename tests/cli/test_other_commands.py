"""The commands that hand a model to another part of the library, which has its own tests."""

import shutil

import numpy as np
import pytest
from PIL import Image
from synthetic import stripes

from patchpool import paper, report


def test_adapt_in_place_withdraws_the_estimate(cli, model, write_classes, tmp_path):
    adapted = shutil.copy(model, tmp_path / "adapted")
    noisy = write_classes(tmp_path / "noisy", per_class=50, seed=4, noise=60)
    assert cli("adapt", adapted, noisy, "-o", adapted, "--same-mix").status == 0
    assert "To expect" in cli("inspect", model).out
    assert "To expect" not in cli("inspect", adapted).out


def test_explain(cli, model, test_set, tmp_path):
    image, picture = shutil.copy(test_set / "across/000.png", tmp_path), tmp_path / "why.png"
    answer = cli("explain", model, image, "-o", picture, "--json").values
    other = cli("explain", model, image, "-o", picture, "--json", "--class", "rising").values
    assert (answer["label"], other["label"]) == ("across", "rising")
    assert answer["score"] > other["score"]
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert cli("explain", model, image, "-o", image).status == 2
    assert cli("explain", model, test_set, "-o", picture).status == 2
    assert cli("explain", model, image, "-o", picture, "--class", "none").status == 2


def test_report(cli, model, test_set, tmp_path):
    assert cli("report", model, test_set, "-o", tmp_path / "page.html").status == 0
    assert "rising" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_trains_report_is_on_images_that_its_model_never_saw(
    cli, train_set, test_set, small, tmp_path, monkeypatch
):
    calls = []
    monkeypatch.setattr(report.page, "model_page", lambda *given, **_: calls.append(given) or "")
    command = ["train", train_set, "-o", tmp_path / "m", "--report", tmp_path / "r", *small]
    expected = cli(*command, "--json").values["expected"]
    cli(*command, "--test", test_set)
    (estimating, held_out, *_), (final, tested, *_) = calls
    assert (len(held_out), len(tested)) == (expected["images"], 36)
    assert not np.array_equal(estimating.head.weights, final.head.weights)


def test_export(cli, model, tmp_path):
    onnx = pytest.importorskip("onnx")
    assert cli("export", model, "-o", model).status == 2
    assert cli("export", model, "-o", tmp_path / "m.onnx").status == 0
    assert onnx.load(tmp_path / "m.onnx").graph.output[0].name == "probabilities"


def test_scan(cli, model, tmp_path):
    Image.fromarray(np.hstack(stripes(2, seed=5)[0])).save(scene := tmp_path / "scene.png")
    command = ["scan", model, scene, "-o", tmp_path / "map.png", "--tile", 24]
    assert ["2", "rising", "2", "1,152"] in [
        line.split()[1:] for line in cli(*command).out.splitlines()
    ]
    values = cli(*command, "--stride", 12, "--table", tmp_path / "tiles.csv", "--json").values
    assert values["tiles"] == len((tmp_path / "tiles.csv").read_text().splitlines()) - 1 == 11
    values = cli(*command, "--tile", "12x24", "--stride", "6X48", "--json").values
    assert (values["tile"], values["rows"], values["columns"]) == ([12, 24], 3, 3)
    for wrong in ("12x", "1x2x3", "0x5", "-4", "1.5"):
        assert cli(*command, "--tile", wrong).status == 2


def test_reproduce_passes_its_flags_on(cli, train_set, test_set, tmp_path, monkeypatch):
    def echo(train, test, folder, executor, **options):
        return {"files": [folder], "images": [len(train.images), len(test.images)], **options}

    monkeypatch.setattr(paper, "reproduce", echo)
    flags = ["--only", "table", "--quick", "--seed", 3, "--json"]
    assert cli("reproduce", train_set, test_set, "-o", "out", *flags).values == {
        "files": ["out"],
        "images": [60, 36],
        "only": "table",
        "quick": True,
        "seed": 3,
    }
