import csv
import io
import json
import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from patchpool.cli import run
from patchpool.cli.terminal import as_json, printable
from patchpool.spreadsheet import cell_text

linux_names = pytest.mark.skipif(sys.platform != "linux", reason="needs any byte in a file's name")


def test_rows_keep_the_input_order_around_errors(cli, model, test_set, tmp_path):
    paths = sorted(test_set.glob("*/*"), reverse=True)
    paths.insert(20, tmp_path / "missing.png")
    result = cli("predict", model, *paths, "--json")
    rows = result.rows
    assert result.status == 1 and "1 of 37 images" in result.err
    assert [row["path"] for row in rows] == list(map(str, paths))
    assert rows[20]["label"] is None and "No such file" in rows.pop(20)["error"]
    for row in rows:
        assert row["label"] in row["path"]
        assert row["probability"] == row["probabilities"][row["label"]]
        assert sum(row["probabilities"].values()) == pytest.approx(1)


def test_csv_agrees_with_json(cli, model, test_set, tmp_path):
    paths, file = [test_set, tmp_path / "missing.png"], tmp_path / "answers.csv"
    assert cli("predict", model, *paths, "--csv", file)[:2] == (1, "")
    assert cli("predict", model, *paths, "--csv").out == file.read_text()
    *table, failed = csv.DictReader(io.StringIO(file.read_text()))
    assert failed["error"] and failed["label"] == failed["p_rising"] == ""
    for cells, row in zip(table, cli("predict", model, test_set, "--json").rows, strict=True):
        assert (cells["path"], cells["label"]) == (row["path"], row["label"])
        assert float(cells["p_rising"]) == pytest.approx(row["probabilities"]["rising"])


def test_csv_never_overwrites_an_input(cli, model, test_set, tmp_path):
    image = shutil.copy(test_set / "across/000.png", tmp_path / "a.png")
    assert len(cli("predict", "--csv", model, image).out.splitlines()) == 2
    assert len(cli("predict", model, "--csv", image, image).out.splitlines()) == 3
    assert cli("predict", model, tmp_path, f"--csv={image}").status == 2
    assert image.read_bytes() == (test_set / "across/000.png").read_bytes()
    (listing := tmp_path / "list.csv").write_text("path\na.png\n")
    assert cli("predict", model, listing, "--csv", listing).status == 2


def test_unknown_differs_from_a_class_of_that_name(cli, write_classes, small, tmp_path):
    data, model = write_classes(tmp_path / "data", ("known", "unknown")), tmp_path / "model"
    cli("train", data, "-o", model, *small)
    image = data / "unknown/001.png"
    sure = cli("predict", model, image, "--json").values
    unsure = cli("predict", model, image, "--json", "--min-confidence", 1).values
    assert sure["label"] == unsure["label"] == "unknown"
    assert (sure["unknown"], unsure["unknown"]) == (False, True)


def test_unfamiliar_images_are_marked(cli, model, test_set, tmp_path):
    rows, columns = np.indices((24, 24))
    for side in (1, 2, 3, 6, 12):
        Image.fromarray((rows // side + columns // side) % 2 == 0).save(tmp_path / f"{side}.png")
    paths = [tmp_path, test_set / "across"]
    rows = cli("predict", model, *paths, "--json").rows
    marks = [row["unfamiliar"] for row in rows]
    assert marks == [row["novelty"] > 1 for row in rows] and any(marks) and not all(marks)
    lines = cli("predict", model, *paths).out.splitlines()
    assert marks == [line.endswith(", unfamiliar") for line in lines]


@pytest.mark.parametrize(
    "flags", [["--json", "--csv"], ["--min-confidence", 2], ["--csv", "--input-range", 1, 0]]
)
def test_impossible_options(cli, model, test_set, flags):
    assert cli("predict", model, test_set, *flags)[:2] == (2, "")


def test_answers_are_written_while_later_images_wait(model, test_set, tmp_path, monkeypatch):
    class SuppliesTheLastImage(io.StringIO):
        def flush(self):
            shutil.copy(test_set / "across/000.png", tmp_path / "late.png")

    monkeypatch.setattr(sys, "stdout", SuppliesTheLastImage())
    arguments = ["predict", model, test_set, tmp_path / "late.png", "--threads=1"]
    assert run(list(map(str, arguments))) == 0


@linux_names
def test_names_stay_text(cli, write_classes, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ("=1+1", "[red]\x1b[2J", os.fsdecode(b"caf\xe9\n"))
    data = write_classes(tmp_path / "data", names)
    shutil.copy(data / "=1+1/000.png", "@a.png")
    results = [
        cli("train", data, "--test", data, "-o", "model", *small),
        cli("inspect", "model"),
        cli("predict", "model", data),
        cli("predict", "model", data, "--json"),
        cli("predict", "model", data, "--csv"),
        cli("inspect", names[1]),
        cli("inspect", "model", names[1]),
    ]
    assert [result.status for result in results] == [0, 0, 0, 0, 0, 1, 2]
    for result in results:
        text = (result.out + result.err).encode().decode()
        assert "[red]" in text and "\x1b" not in text
    assert len(results[2].out.splitlines()) == 60
    assert {row["label"] for row in results[3].rows} == set(names)
    header, row = csv.reader(io.StringIO(cli("predict", "model", "@a.png", "--csv").out))
    assert row[:2] == ["'@a.png", "'=1+1"] and "p_=1+1" in header


@given(st.text(st.characters(exclude_categories=())))
def test_printable_text_has_no_control_characters(text):
    shown = printable(text)
    assert not {unicodedata.category(each) for each in shown} & {"Cc", "Cs", "Zl", "Zp"}
    assert shown == text or not text.isprintable()


@given(st.text(" \t\r\n=+-@a1"))
def test_no_cell_starts_a_formula(text):
    assert cell_text(text).lstrip()[:1] not in set("=+-@")
    assert cell_text(text).removeprefix("'") == text


def test_json_has_null_for_nan():
    assert json.loads(as_json({"a": [float("nan"), 1.5]})) == {"a": [None, 1.5]}


def test_files_that_are_passed_over_are_counted(cli, model, write_classes, tmp_path):
    write_classes(tmp_path, per_class=1)
    (tmp_path / "notes.doc").write_text("text")
    (tmp_path / "across").rename(tmp_path / ".across")
    found = cli("predict", model, tmp_path, "--json")
    assert len(found.rows) == 2
    assert "1 file of other types: notes.doc" in found.err and "1 image hidden" in found.err
