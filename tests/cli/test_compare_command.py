"""`compare`, mostly on changed copies of one model, whose differences are known."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from discs import discs
from PIL import Image
from sklearn.base import clone
from synthetic import SMALL, stripes

from patchpool import (
    DataError,
    PatchPoolClassifier,
    PatchPoolRegressor,
    compare,
    evaluate,
    load,
    read_dataset,
)
from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.evaluation.comparison import judging
from patchpool.images import batches
from patchpool.images.pixel_format import Crop
from patchpool.model import memories
from patchpool.model.storage import load_model, save_model

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def altered(estimator, **parts):
    twin = clone(estimator)
    twin.model_ = replace(estimator.model_, **parts)
    return twin


def shifted(estimator, shift, scale=1):
    return altered(estimator, head=estimator.model_.head.rescaled(scale, np.array(shift)))


def agrees_with_evaluate(old, new, X, y):
    found = compare(old, new, X, y)
    for side, model in (("old", old), ("new", new)):
        alone = evaluate(model, X, y).metrics
        assert found.metrics[side] == pytest.approx(alone[found.metrics["figure"]])
    assert found.html().count("<figure") > 0
    return found.metrics


@pytest.fixture(scope="module")
def weak(model, tmp_path_factory):
    """It never answers `across`."""
    save_model(shifted(load(model), [-99, 0, 0]).model_, path := tmp_path_factory.mktemp("m") / "a")
    return path


def test_a_better_model_is_shown_with_the_images_that_it_fixed(cli, weak, model, test_set):
    found = cli("compare", weak, model, test_set, "--json").values
    assert (found["verdict"], found["fixed"], found["broken"]) == ("better", 12, 0)
    assert 0 < found["interval"][0] < found["difference"] == pytest.approx(1 / 3)
    assert {each["path"] for each in found["changes"]} == set(map(str, test_set.glob("across/*")))
    text = cli("compare", model, weak, test_set).out
    assert "The new model is worse" in text and "Broken: 12 images" in text


def test_a_model_is_the_same_as_itself_and_images_are_decoded_once(cli, model, test_set):
    with mock.patch.object(batches, "load_pixels", wraps=batches.load_pixels) as loading:
        found = cli("compare", model, model, test_set, "--json").values
    assert (found["verdict"], found["difference"], found["changes"]) == ("same", 0, [])
    assert sum(len(call.args[0]) for call in loading.call_args_list) == 36
    assert {each["verdict"] for each in found["figures"]} == {"same"}
    assert len(re.findall(r"0 points +– +same", cli("compare", model, model, test_set).out)) == 2


def test_a_perfect_rate_is_exactly_one():
    for count in range(5, 200):
        kinds = np.arange(count) % 3
        figure = judging._mean("", "", np.ones((2, count), bool), judging._balancing(kinds))
        assert figure.measure(np.ones(count, bool)).tolist() == [1, 1]


def test_a_gain_in_one_group_or_in_one_image_is_not_shown(cli, weak, model, test_set):
    X, y = read_dataset(test_set)
    assert compare(load(weak), load(model), X, y, groups=y).metrics["verdict"] == "not shown"
    lone = compare(load(weak), load(model), X[:1], y[:1]).metrics
    assert lone["interval"] is None and "too few" in lone["conclusion"]
    grouped = cli("compare", weak, model, test_set, "--json", r"--group-from=(\d\d)\d\.png").values
    assert grouped["independent"] == 4


def test_copies_count_once(weak, model, test_set):
    X, y = read_dataset(test_set)
    rows = np.r_[[0] * 12, 12:36]
    found = compare(load(weak), load(model), X[rows], y[rows]).metrics
    assert (found["fixed"], found["verdict"]) == (12, "not shown")


def test_training_images_of_either_model_are_left_out(cli, model, train_set, test_set):
    (X, y), (own, labels) = read_dataset(test_set), read_dataset(train_set)
    other = PatchPoolClassifier(**SMALL, size=20, n_jobs=1).fit(X[::2], y[::2])
    found = compare(load(model), other, X.names + own.names, np.r_[y, labels]).metrics
    assert (found["images"], found["recognised"]) == (18, 78)
    result = cli("compare", model, model, train_set)
    assert result.status == 1 and "No image is left" in result.err


def test_a_model_that_forgot_some_of_these_images_gets_no_verdict(weak, model, train_set, test_set):
    old, new = (altered(each, seen=each.model_.seen[:20]) for each in (load(weak), load(model)))
    with mock.patch.object(memories, "_MOST_REMEMBERED", 20):
        unseen, seen = (compare(old, new, *read_dataset(s)).metrics for s in (test_set, train_set))
    assert unseen["verdict"] == "better" and "than the 20 that it" in unseen["warnings"][0]
    assert (seen["verdict"], seen["recognised"]) == ("unfair", 20)


def test_a_first_version_model_is_compared_with_a_warning():
    old, new = (load(STORED / f"version-{n}/threshold.safetensors") for n in (1, 4))
    found = compare(old, new, *stripes(6, shape=(30, 26, 3), seed=5)).metrics
    assert found["images"] == 18 and "old model remembers none" in found["warnings"][0]


def test_classes_are_matched_by_name(model, train_set, test_set):
    X, y = read_dataset(train_set)
    fewer = PatchPoolClassifier(**SMALL, n_jobs=1).fit(X[y != "across"], y[y != "across"])
    found = agrees_with_evaluate(fewer, load(model), *read_dataset(test_set))
    shared = found["figures"][-1]
    assert (shared["name"], shared["old"], shared["new"]) == ("shared_accuracy", 1, 1)
    assert "old model has no class across" in found["warnings"][0]


def test_an_image_that_one_model_cannot_read_is_named_or_left_out(cli, model, test_set, tmp_path):
    folder, whole = shutil.copytree(test_set, tmp_path / "set"), load_model(model)
    Image.new("RGB", (48, 24)).save(folder / "across/wide.png")
    size = replace(whole.pixel_format, crop=Crop(0, 0, 24, 24, 24, 24))
    save_model(replace(whole, encoder=replace(whole.encoder, pixel_format=size)), tmp_path / "crop")
    result = cli(*(command := ("compare", model, tmp_path / "crop", folder, "--json")))
    assert result.status == 1 and re.search("wide.png.*new model only", result.err)
    found = cli(*command, "--skip-unreadable").values
    assert (found["images"], found["skipped"]) == (36, 1)


def test_the_page_keeps_names_as_text_and_replaces_no_input(cli, weak, model, test_set, tmp_path):
    folder = shutil.copytree(test_set, tmp_path / "set")
    (folder / "across/000.png").rename(folder / "across/<b onclick=x>.png")
    assert cli("compare", weak, model, folder, "--report", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("<img") == 36 and "&lt;b onclick" in page and "<b onclick" not in page
    assert cli("compare", weak, model, folder, "--report", weak).status == 2


def test_different_tasks_are_refused(cli, model, test_set):
    result = cli("compare", model, STORED / "version-4/regressor.safetensors", test_set)
    assert result.status == 2 and "a classifier and the new one is a regressor" in result.err


def test_regressors():
    values = np.arange(60) % 3
    new = PatchPoolRegressor(**SMALL, n_jobs=1).fit(stripes()[0], values)
    found = agrees_with_evaluate(shifted(new, [2]), new, images := stripes(seed=1)[0], values)
    assert (found["verdict"], found["fixed"]) == ("better", 60) and found["interval"][1] < 0
    assert compare(shifted(new, [1e-4]), new, images, values).metrics["changes"] == []


def test_tags_that_both_models_have():
    tags = TagMatrix.of(np.eye(3)[np.arange(60) % 3], ["a", "b", "c"])
    new, images = PatchPoolClassifier(**SMALL, n_jobs=1).fit(stripes()[0], tags), stripes(seed=1)[0]
    gaps = TagMatrix.of(np.where(np.arange(180).reshape(60, 3) % 7, tags, np.nan), tags.columns)
    old = shifted(new, [0, 0, 0], np.array([-1, 1, 1]))
    assert agrees_with_evaluate(old, new, images, gaps)["verdict"] == "better"
    renamed = altered(old, task=replace(old.model_.task, classes=np.array(["z", "b", "c"])))
    found = compare(renamed, new, images, tags).metrics
    assert found["verdict"] == "same" and "a, z" in found["warnings"][0]


def test_detectors_that_differ_only_in_their_thresholds():
    new = load(STORED / "version-4/detector.safetensors", n_jobs=1)
    old = altered(new, task=new.model_.task.with_value(1, -1e3))
    images, labels = stripes(9, 2, (72, 72), seed=9)[0], np.arange(18) % 2
    found = agrees_with_evaluate(old, new, images, labels)
    assert (
        found["difference"] == 0 and "false alarms, the new model is better" in found["conclusion"]
    )
    assert compare(old, new, images[::2], labels[::2]).metrics["figure"] == "false_alarms"


def test_segmenters_whose_classes_are_matched_by_name_or_by_value():
    new = load(STORED / "version-4/segmenter.safetensors", n_jobs=1)
    (images, masks), task = discs(6, (40, 52), seed=9, radius=5), new.model_.task
    old = altered(new).set_params(min_area=500)
    found = agrees_with_evaluate(old, new, images, 5 * masks)
    assert (found["verdict"], found["fixed"]) == ("better", 6)
    legend = replace(task.legend, names=("a", "b", "c"))
    renamed = altered(new, task=replace(task, legend=legend))
    assert compare(renamed, new, images, 5 * masks).metrics["verdict"] == "same"
    other = altered(new, task=replace(task, legend=replace(legend, values=(1, 2, 3))))
    with pytest.raises(DataError, match="Neither segmenter"):
        compare(other, new, images, 5 * masks)
