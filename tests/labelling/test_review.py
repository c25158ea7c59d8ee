"""Finding wrong labels, and the figures that a paper wants."""

import csv
import shutil

import numpy as np
import pytest
from image_files import noise, save
from sklearn.metrics import average_precision_score, f1_score, precision_score, roc_auc_score
from synthetic import SMALL, stripes

from patchpool import PatchPoolClassifier, evaluate, read_dataset, review
from patchpool.cli import run


def test_mistakes_then_conflicts_copies_and_outliers_in_a_table_that_train_reads(tmp_path, capsys):
    images, labels = stripes(25, noise=70)
    labels = np.char.replace(labels, "class ", "=")
    labels[[4, 9]] = "=2"
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(tmp_path / "data" / label / f"{number:02}.png", image)
    shutil.copy(tmp_path / "data/=0/00.png", tmp_path / "data/=1/twice.png")
    save(tmp_path / "data/=0/mirrored.png", images[3, ::-1, ::-1])
    save(
        tmp_path / "data/=0/odd.png", np.tile(np.uint8([[[255, 0, 0]], [[0, 0, 255]]]), (12, 24, 1))
    )
    (tmp_path / "data/=0/empty.png").touch()
    (table := tmp_path / "out" / "review.csv").parent.mkdir()
    assert run(["review", str(tmp_path / "data"), "--csv", str(table), "--preset=fast"]) == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    reasons = {row["path"].rpartition("/")[2][:-4]: row["reason"] for row in rows}
    assert set(list(reasons)[:3]) > {"04", "09"} or set(list(reasons)[:2]) == {"04", "09"}
    assert [reasons[name] for name in ("04", "00", "twice", "mirrored", "empty")] == [
        "mistake",
        "conflict",
        "conflict",
        "copy",
        "unreadable",
    ]
    assert reasons["odd"] in ("outlier", "mistake") and len(rows) == 79
    assert next(row["suggested"] for row in rows if "04" in row["path"]) == "'=1"
    dataset = read_dataset(table)
    assert set(dataset.labels) == {"=0", "=1", "=2"} and len(dataset.labels) == 78


def test_copies_and_groups_do_not_vouch_for_a_label():
    images, labels = stripes(20, noise=70)
    images, labels = (
        np.r_[images, noise(1, 24, 24, 3), images[[0] * 5]],
        np.r_[labels, ["class 0"], ["class 1"] * 5],
    )
    labels[0], groups = "class 1", np.arange(66)
    labels[[3, 6]], groups[6] = "class 2", 3
    found = review(images, labels, groups, preset="fast")
    assert {each.index for each in found if each.reason == "mistake"} - {60} == {
        0,
        3,
        6,
        61,
        62,
        63,
        64,
        65,
    }
    assert {each.suggested for each in found if each.index in (0, 3, 6)} == {"class 0"}


@pytest.mark.parametrize("classes", [2, 3])
def test_figures_are_scikit_learns_with_the_worst_group_first(classes):
    model = PatchPoolClassifier(**SMALL).fit(*stripes(30, classes, noise=150))
    images, labels = stripes(30, classes, seed=1, noise=150)
    groups = np.arange(len(labels)) // 20
    images[groups == 1] = noise(20, 24, 24, 3)
    results = evaluate(model, images, labels, groups)
    found, answers, chances = results.metrics, model.predict(images), model.predict_proba(images)
    counted = model.classes_[1:] if classes == 2 else model.classes_
    truth, chances = labels[:, None] == counted, chances[:, -len(counted) :]
    assert found["auroc"] == pytest.approx(roc_auc_score(truth, chances))
    assert found["average_precision"] == pytest.approx(average_precision_score(truth, chances))
    for name, measure in (("f1", f1_score), ("precision", precision_score)):
        assert found[name] == pytest.approx(
            measure(labels, answers, labels=counted, average="macro")
        )
    roc = found["class_figures"][1]["curves"]["roc"]
    assert np.trapezoid(roc["recall"], roc["false_alarms"]) == pytest.approx(
        found["class_figures"][1]["auroc"], abs=0.01
    )
    assert found["by_group"][0]["group"] == "1"
    assert found["by_group"][0]["accuracy"] == np.mean((answers == labels)[groups == 1])
    page = results._repr_html_()
    assert (
        page.startswith("<iframe sandbox") and "Each group" in page and "ROC and precision" in page
    )
    assert model.explain(images[0])._repr_png_().startswith(b"\x89PNG")
