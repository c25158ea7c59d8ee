"""Every command, on a model of tags."""

import csv

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import logit
from synthetic import TAGS, tagged

from patchpool import load, read_dataset

QUICK = ["--atoms=16", "--symmetry=none", "--threads=1"]
NEW, NEW_Y = tagged(60, seed=1)


def write_table(path, names, tags, columns=(0, 1, 2)):
    rows = [["image", *(TAGS[at] for at in columns)]]
    rows += [[name, *own[list(columns)]] for name, own in zip(names, tags, strict=True)]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


def read_table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("tagged")
    for split, (images, tags), order in (
        ("train", tagged(120), (0, 1, 2)),
        ("test", (NEW, NEW_Y), (2, 0, 1)),
    ):
        (root / split).mkdir()
        names = [f"{split}/{at:03}.png" for at in range(len(images))]
        for name, image in zip(names, images, strict=True):
            Image.fromarray(image).save(root / name)
        write_table(root / f"{split}.csv", names, tags, order)
    return root


@pytest.fixture(scope="module")
def trained(cli, data, tmp_path_factory):
    path = tmp_path_factory.mktemp("tagger") / "tags.safetensors"
    report = ["--report", path.with_name("report.html")]
    return path, cli("train", data, "--tags", "-o", path, "--json", *report, *QUICK).values


def test_train_scores_a_test_table_whose_columns_are_in_another_order(cli, data, trained):
    path, values = trained
    assert values["classes"] == TAGS and values["kind"] == "tagger"
    each = [values["test"]["by_tag"][name] for name in TAGS]
    assert [own["misses"]["of"] for own in each] == NEW_Y.sum(axis=0).tolist()
    assert values["average_precision"] == np.mean([own["average_precision"] for own in each]) > 0.95
    assert cli("evaluate", path, data, "--json").values["by_tag"] == values["test"]["by_tag"]
    assert "Mean average precision" in cli("inspect", path).out
    assert "red spot" in path.with_name("report.html").read_text("utf-8")


def test_the_flag_is_named_and_goes_with_no_other_task(cli, data, model, tmp_path):
    out = ["-o", tmp_path / "m.safetensors"]
    told = cli("train", data, *out).err
    assert "pass --tags" in told and "--group-column" not in told
    assert "does not apply" in cli("train", data, "--tags", "--regression", *out).err
    assert "--tags does not apply to a classifier" in cli("evaluate", model, data, "--tags").err
    assert "one class, so --tags does not apply" in cli("label", data, "--tags").err


def test_a_tag_that_a_test_table_lacks_is_not_scored(cli, data, trained, tmp_path):
    names = sorted((data / "test").iterdir())
    table = write_table(tmp_path / "some.csv", names, NEW_Y, (1, 0))
    found = cli("evaluate", trained[0], table, "--json").values
    assert found["by_tag"]["red spot"]["images"] == 0 and "red spot" in found["warnings"][0]
    assert cli("report", trained[0], table, "-o", tmp_path / "page.html").status == 0


def test_predict_lists_tags_and_sorts_into_each(cli, data, trained, tmp_path):
    said, table = load(trained[0]).predict(NEW), tmp_path / "said.csv"
    rows = cli("predict", trained[0], data / "test", "--json", "--sort", tmp_path / "sorted").rows
    assert_array_equal([[name in row["tags"] for name in TAGS] for row in rows], said)
    for name, own in zip([*TAGS, "no tag"], [*said.T, ~said.any(axis=1)], strict=True):
        familiar = sum(has and not row["unfamiliar"] for has, row in zip(own, rows, strict=True))
        assert len(list((tmp_path / "sorted" / name).iterdir())) == familiar
    assert cli("predict", trained[0], data / "test", "--csv", table).status == 0
    assert_array_equal(read_dataset(table, tags=True).labels.under(TAGS), said)


def test_predict_replaces_its_table_until_someone_corrects_it(cli, data, trained):
    command = ["predict", trained[0], data / "test", "--csv", table := data / "test" / "said.csv"]
    assert cli(*command).status == cli(*command).status == 0
    table.write_text(table.read_text().replace(",across; upright,", ",upright,", 1))
    assert "may hold labels" in cli(*command).err
    table.unlink()


def test_each_tag_keeps_its_own_threshold(cli, data, trained, tmp_path):
    out = ["-o", path := tmp_path / "m.safetensors"]
    assert "Name one tag with --positive" in cli("threshold", trained[0], "--recall=0.9").err
    assert cli("threshold", trained[0], "--positive=across", "--score=0.2", *out).status == 0
    told = cli("threshold", path, "--positive=upright", "--false-alarms=0.3", *out).out
    assert "Threshold for across" in told and "False alarms of upright" in told
    assert cli("threshold", path, data, "--positive=upright", *out).status == 0
    found = cli("evaluate", path, data, "--json").values
    limits = [found["threshold"][name]["probability"] for name in TAGS]
    defaults = load(trained[0]).model_.task.limits
    assert limits[0] == 0.2 and limits[1] < defaults[1] and limits[2] == defaults[2]
    assert 0.15 < found["by_tag"]["upright"]["false_alarms"]["rate"] <= 0.3


def test_explain_draws_any_tag(cli, data, trained, tmp_path):
    command = ["explain", trained[0], data / "test/000.png", "-o", tmp_path / "a.png", "--json"]
    found = cli(*command, "--class", "red spot").values
    model = load(trained[0])
    score = logit(model.predict_proba(NEW[:1])[0, 2]) * model.model_.task.temperature
    assert found["score"] == pytest.approx(score, 1e-3)


@pytest.mark.slow
def test_review_writes_a_table_to_train_on(cli, data, tmp_path):
    command = ["review", data, "--tags", "--preset=fast", "--threads=1"]
    table = tmp_path / "review.csv"
    assert cli(*command, "--csv", table).status == 0
    again, given = read_dataset(table, tags=True).test, read_dataset(data, tags=True).test
    order = np.argsort([name[-7:] for name in again.images.names])
    assert_array_equal(again.labels[order], given.labels.under(TAGS))


def test_scan_gives_every_tag_of_every_tile(cli, trained, tmp_path):
    Image.fromarray(np.hstack(NEW[:12])).save(scene := tmp_path / "scene.png")
    command = ["scan", trained[0], scene, "-o", tmp_path / "map.tif", "--probability-band"]
    found, model = cli(*command, "--json", "--colour", "no tag=black").values, load(trained[0])
    said, bands = model.predict(NEW[:12]), tifffile.imread(tmp_path / "map.tif")[0]
    assert list(found["tags"].values()) == said.sum(axis=0).tolist()
    assert_allclose(bands[:, 1:], 100 * model.predict_proba(NEW[:12]), atol=0.51)
    assert_array_equal(bands[:, 0] == 3, ~said.any(axis=1))
    listed = ["; ".join(np.compress(own, TAGS)) for own in said]
    assert [row["tags"] for row in read_table(tmp_path / "map.csv")] == listed
