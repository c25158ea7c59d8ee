import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from patchpool import load, read_dataset
from patchpool.labelling.source import open_source

STORED = Path(__file__).parents[1] / "stored" / "version-4"


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def damaged(test_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(test_set / "across", "pile")
    Path("pile/001.png").write_bytes(b"\x89PNG, but no more")
    return "pile"


def test_both_formats_hold_what_transform_gives(cli, model, test_set, tmp_path):
    for name in ("rows.npy", "rows.csv"):
        assert cli("embed", test_set, "--model", model, "-o", tmp_path / name).status == 0
    header, *rows = table(tmp_path / "rows.csv")
    paths, estimator = [row[0] for row in rows], load(model)
    assert header == ["path", *estimator.get_feature_names_out()] and len(paths) == 36
    assert table(tmp_path / "rows.paths.csv") == [["path"], *([path] for path in paths)]
    assert_array_equal(np.load(tmp_path / "rows.npy"), estimator.transform(paths), strict=True)
    assert_array_equal(np.float32([row[1:] for row in rows]), estimator.transform(paths))


@pytest.mark.parametrize("name", ["rows.npy", "rows.csv"])
def test_an_output_among_the_images_changes_no_later_run(cli, test_set, tmp_path, name):
    folder, written = shutil.copytree(test_set, tmp_path / "set"), []
    for _ in range(2):
        assert cli("embed", folder, "-o", folder / name, "--preset=fast").status == 0
        written.append((folder / name).read_bytes())
    assert written[0] == written[1]
    assert_array_equal(read_dataset(folder).labels, read_dataset(test_set).labels)


@pytest.mark.parametrize("by_model", [False, True])
def test_a_table_in_a_flat_folder_is_not_taken_for_labels(cli, model, test_set, tmp_path, by_model):
    pile = shutil.copytree(test_set / "across", tmp_path / "pile")
    how = ["--model", model] if by_model else ["--preset=fast"]
    assert cli("embed", pile, "-o", pile / "rows.csv", *how).status == 0
    assert set(read_dataset(pile, default_label="good").labels) == {"good"}
    assert "not in class folders" in cli("train", pile, "-o", tmp_path / "m").err
    assert open_source(str(pile), None, {}, False).table.name == "labels.csv"


def test_an_unreadable_file_keeps_its_row_unless_skipped(cli, damaged):
    result = cli("embed", damaged, "-o", "all.npy", "--preset=fast")
    assert result.status == 1 and "001.png" in result.err and "--skip-unreadable" in result.err
    every = np.load("all.npy")
    assert np.isnan(every[1]).all() and np.isfinite(np.delete(every, 1, 0)).all()
    result = cli("embed", damaged, "-o", "some.npy", "--preset=fast", "--skip-unreadable")
    assert result.status == 0 and "001.png" in result.err
    assert_array_equal(np.load("some.npy"), np.delete(every, 1, 0))
    listed = table(Path("all.paths.csv"))
    assert table(Path("some.paths.csv")) == listed[:2] + listed[3:]


def test_a_name_stays_text_and_a_missing_row_is_empty(cli, model, damaged):
    shutil.copy("pile/000.png", "=1,2.png")
    assert cli("embed", "=1,2.png", "pile/001.png", "--model", model, "-o", "rows.csv").status == 1
    header, named, missing = table(Path("rows.csv"))
    assert named[0] == "'=1,2.png" and missing[1:] == [""] * len(header[1:])


def test_a_failed_run_keeps_the_older_output(cli, model, damaged):
    np.save("rows.npy", [1])
    assert cli("embed", "pile/001.png", "--model", model, "-o", "rows.npy").status == 1
    assert np.load("rows.npy") == [1] and not Path("rows.paths.csv").exists()


def test_it_does_not_replace_labels(cli, damaged):
    (labels := Path("pile/labels.csv")).write_text(text := "path,label\n000.png,a\n")
    assert cli("embed", damaged, "-o", labels).status == 2 and labels.read_text() == text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "rows.npz"], ".npy or .csv"),
        (["-o", "rows.npy", "--model", STORED / "detector.safetensors"], "an anomaly detector"),
        (["-o", "rows.npy", "--model", STORED / "segmenter.safetensors"], "leave out --model"),
        (["-o", "rows.npy", "--model", STORED / "paper.safetensors", "--size=32"], "--size"),
    ],
)
def test_what_cannot_be_done_is_refused(cli, damaged, flags, message):
    result = cli("embed", damaged, *flags)
    assert result.status == 2 and message in result.err
