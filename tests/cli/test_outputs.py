"""No command loses an input, reads its own output, or writes what a name does not promise."""

import csv
import io
import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from patchpool.cli import run
from patchpool.cli.derived_files import derived_paths
from patchpool.errors import OptionError
from patchpool.files import relative_path, write_new
from patchpool.messages import number_text
from patchpool.table_marks import writing_table


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def here(tmp_path, monkeypatch, test_set, model):
    """A model, a folder with its table, a few new images, and links to those."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(model, "m")
    for folder in ("data", "new", "shelf"):
        Path(folder).mkdir()
    rows = ["path,label,lot"]
    for path in sorted(test_set.glob("*/*.png")):
        shutil.copy(path, "data")
        rows.append(f"{path.name},{path.parent.name},7")
    for name in ("data/labels.csv", "data/older.csv", "shelf/kept.csv"):
        Path(name).write_text("\n".join(rows))
    for n in range(4):
        shutil.copy(f"data/00{n}.png", "new")
    shutil.copy("data/000.png", "shelf/IM1")
    Path("one.csv").write_text("path\nnew/000.png\n")
    Path("link").symlink_to("data")
    Path("link.csv").symlink_to("data/labels.csv")
    Path("data/linked.csv").symlink_to("../shelf/kept.csv")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "review data --csv data/labels.csv",
        "review data --csv new/../link/labels.csv",
        "review link --csv link.csv",
        "review data --csv shelf/kept.csv",
        "review data/labels.csv --csv data/older.csv",
        "predict m data --csv data/labels.csv",
        "predict m data/000.png --csv data/labels.csv",
        "predict m shelf/kept.csv --images data --csv data/older.csv",
        "predict m shelf --csv=shelf/IM1",
        "scan m data/000.png -o map.png --table data/labels.csv",
        "train data -o data/labels.csv",
        "train shelf -o shelf/IM1",
        "report m data -o link.csv",
        "explain m one.csv -o new/000.png",
        "predict m new --sort new",
        "explain m new -o new",
        "reproduce data data -o data/results",
        "report m data -o r.pdf",
        "train data -o model.onnx",
        "train data -o model.pkl",
        "train data -o model --report r.md",
        "export m -o m.tflite",
        "threshold m --positive across --recall 0.5 -o m.json",
        "adapt m data -o m.zip",
        "predict m new --csv=answers.xlsx",
        "predict m new --csv=answers.tsv",
        "predict m new --sort sorted.zip",
        "review data --csv=r.json",
        "scan m new/000.png -o map.png --table tiles.parquet",
        "explain m new/000.png -o why.html",
        "explain m new/000.png -o why.eps",
        "explain m new -o why.svg",
    ],
)
def test_refusals_change_nothing(cli, here, command):
    before, paths = contents(here), set(here.rglob("*"))
    result = cli(*command.split())
    assert result.status == 2 and Path(command.replace("=", " ").split()[-1]).suffix in result.err
    assert contents(here) == before and set(here.rglob("*")) == paths


def test_answers_are_replaced_until_somebody_corrects_them(cli, here):
    command, table = ("predict", "m", "new", "--csv", "new/answers.csv"), Path("new/answers.csv")
    Path("new/broken.png").write_text("no image")
    for _ in range(2):
        assert cli(*command, "--min-confidence", 0.5).status == 1
    rows = list(csv.reader(io.StringIO(table.read_text())))
    rows[1][1] = "rising" if rows[1][1] != "rising" else "across"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    corrected = table.read_bytes()
    assert cli(*command).status == 2 and table.read_bytes() == corrected


@pytest.mark.parametrize("attributes", [True, False], ids=["attributes", "hidden file"])
@pytest.mark.parametrize(
    "command",
    [
        "predict r new --csv out/t.csv",
        r"predict m new --group-from (\d)\.png --by-group out/t.csv",
        "review data/labels.csv --preset fast --csv out/t.csv",
        "embed new --model m -o out/t.csv",
        "scan m new/000.png -o out/t.png",
    ],
)
def test_any_table_is_replaced_until_one_digit_is_edited(
    cli, here, monkeypatch, command, attributes
):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    shutil.copy(Path(__file__).parents[1] / "stored/version-4/regressor.safetensors", "r")
    (table := Path("out/t.csv")).parent.mkdir()
    assert [cli(*command.split()).status for _ in range(2)] == [0, 0]
    head, digit, tail = table.read_bytes().rpartition(b"0")
    table.write_bytes(edited := head + b"1" + tail)
    refused = cli(*command.split())
    assert digit and refused.status == 2 and str(table) in refused.err
    assert table.read_bytes() == edited
    table.unlink()
    assert cli(*command.split()).status == 0


def test_a_table_that_is_edited_during_a_run_is_kept(tmp_path):
    with writing_table(table := tmp_path / "t.csv", "answers") as file:
        file.write("path,value\na,1\n")
    with pytest.raises(OptionError, match="edited"), writing_table(table, "answers"):
        table.write_text("path,value\na,2\n")
    assert table.read_text().endswith("a,2\n")


@pytest.mark.parametrize(
    "command",
    [
        "predict m new --sort new/out",
        "predict m new --sort link/../new/out/",
        "explain m new -o new/out",
        "predict m new --sort .",
    ],
)
def test_a_second_run_does_not_read_the_firsts_output(cli, here, command):
    before = len(contents(here))
    for _ in range(2):
        result = cli(*command.split())
        assert (result.status, len(result.out.splitlines())) == (0, 4)
        assert len(contents(here)) == before + 4


def test_a_folder_that_sorting_fills_is_no_input(cli, here):
    assert cli("predict", "m", "new", "--sort", "out").status == 0
    copy = next(Path("out").glob("*/*.png"))
    for given in ("out", copy.parent, copy):
        assert cli("predict", "m", given, "--sort", "out").status == 2


def test_a_copy_has_its_name_only_once_it_is_whole(cli, here, monkeypatch):
    write, seen = Path.write_bytes, []

    def watched(path, content):
        write(path, content[:9])
        seen.append({each.stat().st_size for each in Path("out").glob("*/[!.]*")})
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", watched)
    assert cli("predict", "m", "new", "--sort", "out").status == 0
    assert len(seen) == len(contents(Path("out"))) == 4 and 9 not in set().union(*seen)


def test_a_new_file_needs_no_hard_links(tmp_path, monkeypatch):
    def refuse(path, target):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert write_new(tmp_path / "a", b"1") and not write_new(tmp_path / "a", b"2")
    assert contents(tmp_path) == {tmp_path / "a": b"1"}


def test_an_explanation_is_in_the_format_of_its_name(cli, here):
    for name in ("a.svg", "b.svg", "a.PDF", "a.png"):
        assert cli("explain", "m", "new/000.png", "-o", name).status == 0
    drawing = ElementTree.parse("a.svg").getroot()
    assert drawing.tag.endswith("svg") and drawing.find(".//{*}image") is not None
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()
    assert Path("a.PDF").read_bytes().startswith(b"%PDF") and Image.open("a.png").format == "PNG"


@pytest.mark.parametrize("name", ["model.v2", "tmp.X8fj2kQ9aZ", "model.bin", "m"])
def test_a_name_that_promises_no_format_is_taken(cli, here, name):
    assert cli("threshold", "m", "--positive", "across", "--recall", 0.5, "-o", name).status == 0


@pytest.mark.parametrize("command", [("predict", "m"), ("review",)])
def test_a_printed_table_is_utf8_under_any_locale(here, write_classes, monkeypatch, command):
    write_classes(here / "odd", ("划痕", os.fsdecode(b"caf\xe9")), per_class=6)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    assert run([*command, "odd", "--csv"]) == 0
    text = printed.getvalue().decode("utf-8")
    assert text.count("odd/划痕/") >= 6 <= text.count("odd/caf\\xe9/")


def test_a_class_that_is_not_utf8_reaches_a_table(cli, here, write_classes):
    write_classes(here / "odd", ("a", os.fsdecode(b"caf\xe9")), per_class=6)
    for _ in range(2):
        assert cli("review", "odd", "--csv", "r.csv").status == 0
    assert ",caf\\xe9," in Path("r.csv").read_text("utf-8")


def test_a_path_is_spelt_from_any_folder(here, monkeypatch):
    Path("deep").symlink_to(Path("shelf/a/b").absolute())
    Path("shelf/a/b").mkdir(parents=True)
    assert Path("deep", relative_path("new/000.png", "deep")).samefile("new/000.png")
    assert derived_paths(["a/1.jpg", "b/c/1.jpg"], "o", []) == [
        Path("o/a/1.png"),
        Path("o/b/c/1.png"),
    ]

    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr(os.path, "relpath", across_drives)
    assert relative_path("new/000.png", "deep") == str(here / "new/000.png")


def test_a_regressors_value_keeps_its_digits(cli, here, small):
    rows = [
        f"{path.name},{1.7e9 + n % 3}" for n, path in enumerate(sorted(Path("data").glob("*.png")))
    ]
    Path("data/labels.csv").write_text("\n".join(["path,label", *rows]))
    assert cli("train", "data/labels.csv", "--regression", "-o", "r", *small).status == 0
    value = cli("predict", "r", "new/001.png", "--json").values["value"]
    assert cli("scan", "r", "new/001.png", "-o", "map.tif").status == 0
    for table in (cli("predict", "r", "new/001.png", "--csv").out, Path("map.csv").read_text()):
        assert float(next(csv.DictReader(io.StringIO(table)))["value"]) == pytest.approx(
            value, abs=1e-3
        )
    assert number_text(value) in cli("predict", "r", "new/001.png").out
    assert [number_text(each) for each in (1.7e9 + 0.25, 1200.0, 0.123456)] == [
        "1700000000.25",
        "1200",
        "0.1235",
    ]
