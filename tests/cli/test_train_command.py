import dataclasses
import shutil
import tempfile

import numpy as np
import pytest
from PIL import Image
from synthetic import SMALL, stripes

from patchpool import __version__
from patchpool.cli import commands, training
from patchpool.training.options import Options


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(training, "train", lambda *_, **__: pytest.fail("training began"))


def test_version(cli):
    assert cli("--version") == (0, f"patchpool {__version__}\n", "")


def test_every_option_has_a_flag_with_no_default_of_its_own():
    given = commands.train.train.make_context("train", ["data", "-o", "model"]).params
    assert not any(given[field.name] for field in dataclasses.fields(Options))


def test_the_accuracy_is_that_of_the_saved_file(cli, train_set, write_classes, small, out):
    hard = write_classes(out.parent / "hard", seed=2, noise=250)
    trained = cli("train", train_set, "--test", hard, "-o", out, "--json", *small)
    values, evaluated = trained.values, cli("evaluate", out, hard, "--json").values
    assert values["accuracy"] == evaluated["accuracy"] < 1
    rows = cli("predict", out, hard, "--json").rows
    right = [row["label"] in row["path"].removeprefix(str(hard)) for row in rows]
    assert values["accuracy"] == pytest.approx(np.mean(right))
    assert values["classes"] == ["across", "falling", "rising"]
    assert (values["images"], values["test"]["duplicates"]) == (60, 0)
    assert values["atoms"] <= 16 and values["features"] <= 64
    low, high = values["expected"]["interval"]
    assert low < values["expected"]["accuracy"] <= high
    inspected = cli("inspect", out, "--json").values
    assert inspected.pop("warnings") == [each for each in values["warnings"] if "test" not in each]
    assert inspected == {name: values[name] for name in inspected}
    assert "60 images in 3 classes: across (20)" in trained.err


def test_without_a_test_set_there_is_only_an_estimate(cli, train_set, small, out):
    values = cli("train", train_set, "-o", out, "--json", *small).values
    assert "accuracy" not in values and values["expected"]["images"] > 0


def test_splits_and_copies(cli, train_set, test_set, small, tmp_path, out):
    shutil.copytree(train_set, tmp_path / "data/Train")
    shutil.copytree(test_set, tmp_path / "data/Test")
    for name in ("000.png", "003.png"):  # Copies under the wrong label, so that the scores differ.
        shutil.copy(train_set / "across" / name, tmp_path / "data/Test/rising" / f"copy{name}")
    test = cli("train", tmp_path / "data", "-o", out, "--json", *small).values["test"]
    assert (test["images"], test["duplicates"], test["without_duplicates"]["images"]) == (38, 2, 36)
    assert test["accuracy"] == pytest.approx(test["without_duplicates"]["accuracy"] * 36 / 38)
    assert cli("evaluate", out, tmp_path / "data", "--json").values["images"] == 38


def test_testing_on_the_training_set_is_called_out(cli, train_set, small, out):
    assert "proves nothing" in cli("train", train_set, "--test", train_set, "-o", out, *small).out


def test_threshold(cli, train_set, test_set, small, out):
    asked = ["--positive", "rising", "--recall", 0.99]
    result = cli("train", train_set, "--test", test_set, "-o", out, *asked, *small)
    assert "Too few images" in result.err
    assert result.out.count("Misses") == result.out.count("False alarms") == 2
    values = cli("evaluate", out, test_set, "--json").values
    assert values["threshold"]["positive"] == "rising"
    assert (values["misses"]["of"], values["false_alarms"]["of"]) == (12, 24)


def test_regression(cli, tmp_path, small, out):
    images, _ = stripes()
    targets = np.linspace(-1, 1, len(images))
    shaded = (images // 2 + 60 * (targets + 1)[:, None, None, None]).astype(np.uint8)
    np.savez(data := tmp_path / "shade.npz", images=shaded, labels=targets)
    assert "R²" in cli("train", data, "--regression", "-o", out, *small).out
    values = cli("evaluate", out, data, "--json").values
    assert values["r2"] > 0.8 and values["classes"] is None
    predicted = [row["value"] for row in cli("predict", out, data, "--json").rows]
    assert np.abs(predicted - targets).mean() == pytest.approx(values["mae"], rel=1e-3)
    header, first, *_ = cli("predict", out, data, "--csv").out.splitlines()
    assert header == "path,value,unfamiliar,error"
    assert float(first.split(",")[1]) == pytest.approx(predicted[0]) and predicted[0] < 0


def test_a_csv_with_column_flags_can_be_tested_on_a_folder(cli, train_set, test_set, small, out):
    lines = [f"{path},{path.parent.name},x" for path in sorted(train_set.glob("*/*"))]
    (table := out.parent / "labels.csv").write_text("\n".join(["file,kind,other", *lines]))
    flags = ["--label-column", "kind", "--test", test_set, "--json"]
    assert cli("train", table, "-o", out, *flags, *small).values["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["-o", "missing/model.safetensors"], 1, "missing/model"),
        (["--report", "missing/report.html"], 1, "missing/report"),
        (["--test", "missing"], 1, "missing"),
        (["--report", "model.safetensors"], 2, "two outputs"),
        (["--test", "a.csv", "-o", "./a.csv"], 2, "also an input"),
        (["-o", "photo.png"], 2, "image's name"),
        (["--report", "report.html", "--holdout", "0"], 2, "--holdout"),
        (["--decay", "1.5"], 2, "decay"),
        (["--recall", "0.9"], 2, "positive"),
        (["--bands", "red"], 2, "4,3,2"),
        (["--threads", "0"], 2, "threads"),
        (["--memory", "lots"], 2, "lots"),
        (["--nonsense"], 2, "--nonsense"),
    ],
)
def test_mistakes_get_one_line_before_training(
    cli, train_set, tmp_path, monkeypatch, no_training, flags, status, cause
):
    monkeypatch.chdir(tmp_path)
    result = cli("train", train_set, "-o", "model.safetensors", *flags)
    assert (result.status, result.out) == (status, "")
    assert len(result.err.splitlines()) == 1 and cause in result.err
    assert not list(tmp_path.iterdir())


def test_every_bad_test_image_is_named_before_training(cli, train_set, test_set, out, no_training):
    test = shutil.copytree(test_set, out.parent / "test")
    (test / "rising/empty.png").touch()
    Image.fromarray(stripes(1, shape=(200, 200, 3))[0][0]).save(cut := test / "across/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:5000])
    result = cli("train", train_set, "--test", test, "-o", out)
    assert result.status == 1 and "empty.png" in result.err and "cut.jpg" in result.err


def test_skipped_images_are_counted(cli, train_set, small, out):
    data = shutil.copytree(train_set, out.parent / "data")
    (data / "rising/empty.png").touch()
    assert cli("train", data, "-o", out, *small).status == 1
    flags = ["--test", data, "--skip-unreadable", "--json"]
    values = cli("train", data, "-o", out, *flags, *small).values
    assert (values["images"], values["skipped"], values["test"]["skipped"]) == (60, 1, 1)


@pytest.mark.parametrize("error", [MemoryError(), OSError(28, "No space left on device")])
def test_a_later_failure_keeps_the_model(cli, train_set, small, out, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(training, "evaluate", fail)
    result = cli("train", train_set, "--test", train_set, "-o", out, *small)
    assert result.status == 1 and f"saved as {out}" in result.err
    assert result.err.splitlines()[-1].startswith("Error: ")
    assert cli("inspect", out).status == 0


def test_a_model_whose_folder_has_gone_is_saved_elsewhere(cli, train_set, small, out, monkeypatch):
    def train_then_remove(*arguments, train=training.train, **options):
        folder.rmdir()
        return train(*arguments, **options)

    (folder := out.parent / "gone").mkdir()
    monkeypatch.setattr(training, "train", train_then_remove)
    monkeypatch.setattr(tempfile, "tempdir", str(out.parent))
    result = cli("train", train_set, "-o", folder / out.name, *small)
    (spare,) = out.parent.glob(f"*/{out.name}")
    assert result.status == 1 and str(spare) in result.err
    assert cli("inspect", spare).status == 0


def test_training_from_disk_reports_the_bytes_read(cli, train_set, small, model, out):
    flags = ["--memory", "1MB", "--work-dir", out.parent / "work", "--threads", 1, "--json"]
    assert cli("train", train_set, "-o", out, *flags, *small).values["bytes_read"] > 0
    assert out.read_bytes() == model.read_bytes()


def test_demo(cli, out, monkeypatch):
    monkeypatch.setattr("patchpool.training.options.Options", lambda: Options(**SMALL))
    values = cli("demo", "--json", "-o", out).values
    assert (values["images"], values["test"]["images"]) == (1000, 797)
    assert values["accuracy"] > 0.8 and out.exists()
    text = cli("demo").out
    assert text.count("a handwritten") == 5 and "not a random draw" in text
