import json
import shutil

import numpy as np
import pytest
from engine import accuracy
from PIL import Image
from synthetic import stripes

from patchpool.datasets import Dataset
from patchpool.errors import DataError, OptionError
from patchpool.images import as_images
from patchpool.model.storage import load_model
from patchpool.paper import curves, reproduce, table
from patchpool.shards import open_executor

TRAIN = stripes(20, noise=110)
_images, _labels = stripes(25, seed=1, noise=110)
# Without the first class, so that matching by position would get every label wrong.
TEST = _images[_labels != "class 0"], _labels[_labels != "class 0"]


def run(folder, train=TRAIN, test=TEST, **options):
    sets = (Dataset(as_images(images), labels) for images, labels in (train, test))
    with open_executor(threads=1) as executor:
        return reproduce(*sets, folder, executor, quick=True, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "new" / "results"
    return folder, run(folder)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


class Started(Exception):
    pass


@pytest.fixture
def no_work(monkeypatch):
    def refuse(*_, **__):
        raise Started

    monkeypatch.setattr(table, "learn_atoms", refuse)
    monkeypatch.setattr("patchpool.paper.curves.learn_atoms", refuse)
    monkeypatch.setattr(table, "train", refuse)


def test_the_table_has_seven_rows_scored_from_their_files(finished):
    folder, results = finished
    rows = json.loads((folder / "table1.json").read_text())
    assert [row["features"] for row in rows] == [40, 160, 210, 1000, 320, 220, 268]
    assert [row["start_atoms"] for row in rows] == [10] * 5 + [20, 40]
    assert [row["decay"] for row in rows[4:]] == [0, 0.7, 0.8]
    extras, text = (
        json.loads((folder / "controls.json").read_text()),
        (folder / "table1.md").read_text("utf-8"),
    )
    for row in rows + extras["controls"] + extras["ours"]:
        model = load_model(folder / row["model"])
        assert model.record.images == 60
        assert (row["features"], row["atoms"]) == (len(model.encoder.features), model.atoms)
        assert row["atoms"] <= 10
        assert row["accuracy"] == accuracy(model, *TEST)
        assert f"| {100 * row['accuracy']:.2f} |" in text
    assert max(row["accuracy"] for row in rows) > 0.6
    assert "| 77.89 |" in text
    assert results["table1"] == rows


def test_the_controls_and_our_rows_keep_to_the_budget(finished):
    folder, results = finished
    assert [row["features"] for row in results["controls"]] == [268] * 4
    encoders = (load_model(folder / row["model"]).encoder for row in results["controls"])
    decay, capped, on_chosen, _ = encoders
    assert np.array_equal(decay.extractor.banks[0].atoms, on_chosen.extractor.banks[0].atoms)
    assert not np.array_equal(decay.features.boxes, on_chosen.features.boxes)
    assert not np.array_equal(decay.features.boxes, capped.features.boxes)
    for ours, theirs in zip(results["ours"], results["table1"][5:], strict=True):
        assert ours["features"] <= theirs["features"]


def test_the_decay_rows_are_also_scored_unpruned(finished):
    folder, results = finished
    assert json.loads((folder / "controls.json").read_text())["unpruned"] == results["unpruned"]
    for whole, pruned in zip(results["unpruned"], results["table1"][5:], strict=True):
        for name in ("features", "start_atoms", "decay", "paper_accuracy"):
            assert whole[name] == pruned[name]
        assert whole["atoms"] <= 10
        assert whole["accuracy"] > 0.6


def test_the_figure_shows_that_decay_saves_atoms(finished):
    found = json.loads((finished[0] / "figure3.json").read_text())["curves"]
    assert [curve["decay"] for curve in found] == [0, 0.3, 0.7]
    for curve in found:
        assert len(curve["features"]) == len(curve["atoms"]) == len(curve["accuracy"]) > 5
        assert curve["features"][-1] == 350
        assert curve["accuracy"][-1] > 0.6
    assert found[0]["atoms"][-1] > found[1]["atoms"][-1] > found[2]["atoms"][-1]
    with Image.open(finished[0] / "figure3.png") as picture:
        assert picture.width > picture.height


def test_a_finished_run_does_no_work_again(finished, copy, no_work):
    (copy / "table1.json").unlink()
    run(copy, only="table")
    assert (copy / "table1.json").read_bytes() == (finished[0] / "table1.json").read_bytes()
    assert run(copy, only="figure")["figure3"] == finished[1]["figure3"]


def test_only_lost_or_damaged_steps_are_done_again(finished, copy, monkeypatch):
    rows, calls = finished[1]["table1"], []
    (copy / rows[3]["model"]).write_bytes(b"damaged")
    next(copy.glob("runs/curve-0.3-*.json")).write_text("{")
    for module, name in ((table, "save_model"), (curves, "graft")):

        def counted(*arguments, name=name, original=getattr(module, name)):  # noqa: B008
            calls.append(name)
            return original(*arguments)

        monkeypatch.setattr(module, name, counted)
    results = run(copy)
    assert calls == ["save_model", "graft"]
    assert (copy / rows[3]["model"]).read_bytes() == (finished[0] / rows[3]["model"]).read_bytes()
    assert results["figure3"][1]["accuracy"] == finished[1]["figure3"][1]["accuracy"]


@pytest.mark.parametrize("only", ["table", "figure"])
@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"train": (TRAIN[0] // 2, TRAIN[1])},
        {"train": (TRAIN[0], np.roll(TRAIN[1], 1))},
        {"test": (TEST[0] // 2, TEST[1])},
        {"test": (TEST[0], np.roll(TEST[1], 1))},
    ],
    ids=["seed", "pixels", "labels", "test pixels", "test labels"],
)
def test_results_of_other_data_or_seeds_are_not_reused(copy, no_work, change, only):
    with pytest.raises(Started):
        run(copy, only=only, **change)


def test_other_files_and_edited_outputs_are_never_replaced(copy, tmp_path, no_work):
    for folder in (copy, tmp_path):
        (folder / "table1.md").write_text("My notes")
        with pytest.raises(DataError, match=r"table1\.md is in the way"):
            run(folder)
        assert (folder / "table1.md").read_text() == "My notes"


def test_bad_arguments_are_refused_before_the_long_work(tmp_path, no_work):
    with pytest.raises(OptionError, match="only"):
        run(tmp_path, only="both")
    with pytest.raises(DataError, match="No class of the test set"):
        run(tmp_path, test=(TEST[0], np.arange(50) % 2))
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with pytest.raises(DataError, match=r"broken\.png"):
        run(tmp_path, test=([tmp_path / "broken.png"], TEST[1][:1]))
    with pytest.raises(DataError, match="Cannot write"):
        run(tmp_path / "broken.png")
