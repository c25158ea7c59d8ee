"""A call for each group, from the command line."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from synthetic import stripes

from patchpool import load

STORED = Path(__file__).parents[1] / "stored" / "version-4"
GROUPS = ["--group-from", r"p(\d+)_"]


def read_table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_patients(root, seed):
    """Write twelve patients of ten images each. The odd ones are ill."""
    for at, image in enumerate(stripes(60, 2, seed=seed)[0]):
        (folder := root / ("healthy", "ill")[at % 2]).mkdir(exist_ok=True, parents=True)
        Image.fromarray(image).save(folder / f"p{at % 12}_{at}.png")
    return root


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("patients"), 1)


@pytest.fixture(scope="module")
def trained(cli, patients, tmp_path_factory):
    root = tmp_path_factory.mktemp("grouped")
    command = ["train", write_patients(root / "train", 0), "-o", root / "m.safetensors", *GROUPS]
    more = ["--atoms=16", "--symmetry=none", "--test", patients, "--json"]
    return root / "m.safetensors", cli(*command, *more).values


def test_train_and_evaluate_score_the_groups(cli, patients, trained, tmp_path):
    path, values = trained
    for own in (values["expected"]["over_groups"], values["test"]["over_groups"]):
        assert (own["groups"], own["accuracy"], own["auroc"]) == (12, 1, 1)
        assert 0.7 < own["interval"][0] < 0.75
    for told in (cli("inspect", path), cli("evaluate", path, patients, *GROUPS)):
        assert "Accuracy over groups" in told.out and "AUROC over groups" in told.out
    assert cli("report", path, patients, *GROUPS, "-o", tmp_path / "a.html").status == 0
    assert "AUROC over groups" in (tmp_path / "a.html").read_text("utf-8")
    found = cli("threshold", path, "--positive=ill", "--score=1e-12", "--json").values
    assert found["expected"]["over_groups"]["accuracy"] == 0.5


def test_each_row_has_its_group(cli, patients, trained):
    command = ["predict", trained[0], patients, *GROUPS]
    assert all(f"/p{row['group']}_" in row["path"] for row in cli(*command, "--json").rows)
    assert "p0_0.png [0]: healthy" in cli(*command).out
    assert cli(*command, "--csv").out.startswith("path,group,label,")


def test_shares_are_corrected_for_false_alarms(cli, patients, trained, tmp_path):
    out, eager = tmp_path / "groups.csv", tmp_path / "eager.safetensors"
    cli("threshold", trained[0], "--positive=ill", "--false-alarms=0.3", "-o", eager)
    assert cli("predict", eager, patients, *GROUPS, "--by-group", out).status == 0
    healthy = [row for row in read_table(out) if int(row["group"]) % 2 == 0]
    raw, shares, lows = (
        np.array([float(row[f"{name}_ill"]) for row in healthy])
        for name in ("count", "share", "low")
    )
    assert len(healthy) == 6 and shares.mean() < raw.mean() / 10 and (lows == 0).sum() >= 5
    ill = [row for row in read_table(out) if row not in healthy]
    assert {(row["label"], row["share_ill"], row["note"]) for row in ill} == {("ill", "1", "")}


def test_a_model_with_no_estimate_or_no_skill_says_so(cli, patients, trained, tmp_path):
    out, useless = tmp_path / "groups.csv", tmp_path / "useless.safetensors"
    cli("threshold", trained[0], "--positive=ill", "--score=1e-12", "-o", useless)
    for model, why in ((useless, "too weak"), (STORED / "streamed.safetensors", "no estimate")):
        assert why in cli("predict", model, patients, *GROUPS, "--by-group", out).err
        row = read_table(out)[0]
        name = next(name[6:] for name in row if name.startswith("count_"))
        assert why in row["note"] and float(row[f"share_{name}"]) == int(row[f"count_{name}"]) / 10


@pytest.mark.parametrize("kind", ["tags", "regressor", "detector", "segmenter"])
def test_every_task_sums_its_rows(cli, kind, tmp_path):
    model, out = STORED / f"{kind}.safetensors", tmp_path / "groups.csv"
    first = np.load(model.with_suffix(".npz"))["images"][0]
    for name, image in (("p1_a", first), ("p1_b", first[::-1]), ("p2_a", first)):
        Image.fromarray(image).save(tmp_path / f"{name}.tif")
    for name in ("p2_b", "p3_a"):
        (tmp_path / f"{name}.tif").write_bytes(b"broken")
    for _ in range(2):  # Its own table is replaced.
        rows = cli("predict", model, tmp_path, *GROUPS, "--by-group", out, "--json").rows[:3]
    whole, partly, lost = read_table(out)
    assert [each["unreadable"] for each in (whole, partly, lost)] == ["0", "1", "1"]
    assert not any(list(lost.values())[4:-1])
    if kind == "tags":
        for name in load(model).classes_.astype(str):
            assert int(whole[f"count_{name}"]) == sum(name in row["tags"] for row in rows[:2])
    elif kind == "regressor":
        assert float(whole["mean_value"]) == pytest.approx(
            (rows[0]["value"] + rows[1]["value"]) / 2
        )
        assert partly["low_value"] == ""
    elif kind == "detector":
        assert float(whole["score"]) == pytest.approx(max(row["score"] for row in rows[:2]))
        assert whole["label"] == min(row["label"] for row in rows[:2])
        assert partly["label"] == ("anomaly" if rows[2]["anomalous"] else "")
    else:
        for name in rows[0]["areas"]:
            assert int(whole[f"area_{name}"]) == sum(row["areas"][name] for row in rows[:2])
            assert int(whole[f"count_{name}"]) == sum(row["counts"][name] for row in rows[:2])


def test_it_needs_groups_and_replaces_nobodys_table(cli, patients, trained, tmp_path):
    folder = shutil.copytree(patients / "ill", tmp_path / "ill")
    command = ["predict", trained[0], folder, "--by-group", out := folder / "groups.csv"]
    assert "--by-group needs groups" in cli(*command).err
    assert "finds nothing" in cli(*command, "--group-from=q(.)").err
    for _ in range(2):
        assert cli(*command, *GROUPS, "--csv", folder / "rows.csv").status == 0
    out.write_text(out.read_text().replace(",note", ",note,diagnosis"))
    assert "may hold labels" in cli(*command, *GROUPS).err


def test_the_table_is_whole_though_the_reader_of_the_rows_leaves(
    cli, patients, trained, tmp_path, monkeypatch
):
    def closed(*lines):
        raise BrokenPipeError

    monkeypatch.setattr("patchpool.cli.rows.show", closed)
    assert (
        cli("predict", trained[0], patients, *GROUPS, "--by-group", tmp_path / "a.csv").status == 0
    )
    assert [row["images"] for row in read_table(tmp_path / "a.csv")] == ["10"] * 12
