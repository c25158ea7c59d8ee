import shutil

import numpy as np
import pytest

from patchpool.cli.wording import evaluation_lines, percent
from patchpool.tasks import Classification
from patchpool.tasks.classes.metrics import classification_metrics


def test_labels_match_by_name(cli, model, write_classes, tmp_path):
    data = write_classes(tmp_path, (None, "rising", "novel"), per_class=10, seed=3)
    values = cli("evaluate", model, data, "--json").values
    assert values["unseen_classes"] == ["novel"]
    assert values["recalls"] == [None, None, 1, 0] and values["accuracy"] == 0.5
    text = cli("evaluate", model, data).out
    assert "Unseen classes" in text and "10  novel taken for falling" in text


def test_unreadable_images_are_named_or_counted(cli, model, test_set, tmp_path):
    data = shutil.copytree(test_set, tmp_path / "data")
    for name in ("across/0.png", "rising/z.png"):
        (data / name).write_text("not an image")
    refused = cli("evaluate", model, data)
    assert (refused.status, refused.out) == (1, "")
    assert "0.png" in refused.err and "z.png" in refused.err
    values = cli("evaluate", model, data, "--skip-unreadable", "--json").values
    assert values["skipped"] == 2
    assert values["confusion"] == cli("evaluate", model, test_set, "--json").values["confusion"]


def test_nothing_readable_is_an_error_even_when_skipping(cli, model, tmp_path):
    for name in ("across", "rising"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.png").touch()
    result = cli("evaluate", model, tmp_path, "--skip-unreadable")
    assert result.status == 1 and "None of the 2 images" in result.err


def test_groups_widen_the_interval(cli, model, test_set):
    alone = cli("evaluate", model, test_set, "--json").values
    grouped = cli("evaluate", model, test_set, "--json", "--group-from", r"^(\d\d)").values
    assert grouped["interval"][0] < alone["interval"][0]


def test_two_hundred_classes_fit_on_a_screen():
    truth = np.arange(2000) % 200
    decisions = np.where(truth == 150, 7, truth)
    metrics = classification_metrics(truth, decisions, np.eye(200)[decisions])
    task = Classification(np.array([f"class {number}" for number in range(200)]), np.ones(200))
    lines = evaluation_lines(task, metrics | {"skipped": 0, "unfamiliar": 0, "duplicates": 0})
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert ["class", "150", "0.0%", "caught", "0", "of", "10"] in [line.split() for line in lines]
    assert lines[-1].strip() == "10  class 150 taken for class 7"


@pytest.mark.parametrize(("rate", "text"), [(1, "100.0%"), (0.9997, "99.97%"), (0.5, "50.0%")])
def test_a_few_errors_are_not_rounded_away(rate, text):
    assert percent(rate) == text
