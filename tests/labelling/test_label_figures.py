"""Proposals, the estimate and the saved model, which is never scored against its own answers."""

import io
import shutil
import threading

import numpy as np
import pytest
import tifffile
from label_tab import Tab, lay, opened
from PIL import Image
from seeds import generator
from sklearn.model_selection import train_test_split
from synthetic import SMALL, stripes

from patchpool import PatchPoolClassifier, evaluate, load, progress, read_dataset
from patchpool.labelling import saving

NAMES = ("across", "rising", "falling")


def true_label(item):
    return NAMES[item["id"] % 3]


def numbered(tmp_path, count, **how):
    return lay(tmp_path / "pile", [f"{number:03}.png" for number in range(count)], **how)


def lesson_of(tab):
    teacher, classes, _, given = tab.workspace.moment()
    return saving.plan_lesson(teacher, classes, given)


def test_from_clusters_to_proposals_doubts_and_a_model(tmp_path):
    pile = numbered(tmp_path, 120, side=32)
    tab, before = Tab(pile, encode=True), {path: path.read_bytes() for path in pile.iterdir()}
    for cluster in tab.workspace.view("clusters")["sections"]:
        assert len({item["id"] % 3 == 0 for item in cluster["items"]}) == 1
    for view in ("ask", "ask", "random"):
        tab.answer(tab.view(view), true_label)
    # The two diagonals are mirror images, so flips must not have been ignored.
    proposed = tab.view("proposals")
    assert len(proposed) > 50 and all(item["proposal"] == true_label(item) for item in proposed)
    estimate = tab.workspace.view("ask")["estimate"]
    assert estimate["rate"] == 1 and 22 <= estimate["of"] < 40

    wrong = next(item for item in proposed if item["id"] % 3)
    tab.answer([wrong], lambda _: NAMES[0])
    # A wrong label may cast some doubt on the right label of a near twin.
    first, *twins = tab.view("doubtful")
    assert first["id"] == wrong["id"] and len(twins) < 3
    assert first not in tab.view("doubtful", only=true_label(wrong))
    assert first in tab.view("doubtful", only=NAMES[0])
    tab.workspace.mark([{"id": wrong["id"], "was": NAMES[0], "confirmed": True}])
    assert tab.view("doubtful") == twins
    assert Tab(pile).state()["images"][wrong["id"]]["confirmed"]

    table, result = (pile / "labels.csv").read_bytes(), tab.save()["result"]
    assert result["labelled"] == len(tab.labels()) == 120 - result["proposed"]
    assert result["estimate"]["of"] == 22 and result["estimate"]["interval"][0] < 0.9
    assert result["path"] == str(tmp_path / "model.safetensors") in result["command"]
    assert np.mean(load(result["path"]).predict(tab.names) == np.tile(NAMES, 40)) > 0.95
    assert (pile / "labels.csv").read_bytes() == table
    assert all(path.read_bytes() == content for path, content in before.items())


def test_accepting_every_proposal_flatters_no_estimate(tmp_path):
    """The labels are arbitrary, so a third of any model's answers are right."""
    tab = Tab(pile := numbered(tmp_path, 240, noise=200), encode=True)
    truth = generator().choice(NAMES, 240).tolist()
    for view in ("ask", "ask", "ask", "random", "random"):
        tab.answer(tab.view(view), lambda item: truth[item["id"]])
    answered = set(tab.labels())
    while proposed := tab.view("proposals"):
        tab.answer(proposed, lambda item: item["proposal"])
    estimate = tab.workspace.view("ask")["estimate"]
    assert 30 <= estimate["of"] <= 44 and estimate["rate"] < 0.6
    for dataset in (read_dataset(pile), read_dataset(pile / "labels.csv")):
        assert len(dataset.labels) == 240 and dataset.verified.sum() == estimate["of"]
        assert set(dataset.take(dataset.verified).images.names) < answered
    X, y = read_dataset(pile)
    X, _, y, _ = train_test_split(X, np.unique(y, return_inverse=True)[1], random_state=0)
    with pytest.warns(UserWarning) as caught:
        evaluate(fitted := PatchPoolClassifier(**SMALL).fit(X, y), X, y)
    assert 0 < fitted.expected_["images"] <= X.verified.sum() < estimate["of"]
    assert any("A model proposed or picked" in str(each.message) for each in caught)
    with pytest.warns(UserWarning) as caught:
        fitted.score(X, y)
    assert any("A model proposed or picked" in str(each.message) for each in caught)
    saved = tab.save()["result"]["estimate"]
    assert saved["of"] == estimate["of"] and saved["rate"] < 0.6
    # Check asks again about images whose labels owe something to a proposal.
    again = tab.view("random")
    assert len(again) == 20 and all(item["label"] and "proposal" not in item for item in again)


def test_labels_that_are_scored_shape_no_proposal(tmp_path):
    tab = Tab(numbered(tmp_path, 90), encode=True)
    tab.answer(tab.view("ask"), true_label)
    drawn, outcomes = tab.view("random"), []
    for name in NAMES[:2]:
        done = tab.answer(drawn, lambda _, name=name: name)
        training = lesson_of(tab).training
        assert training.verified.sum() == 20
        outcomes.append((tab.view("proposals"), training.labels[~training.verified].tolist()))
        assert not {item["id"] for item in drawn} & {item["id"] for item in tab.view("doubtful")}
        tab.edit("undo", done["step"])
    assert outcomes[0] == outcomes[1]


def test_a_set_that_came_labelled_is_scored_whole(tmp_path):
    data = lay(tmp_path / "set", [f"{NAMES[n % 3]}/{n:02}.png" for n in range(60)], side=32)
    tab = Tab(data, encode=True)
    assert tab.workspace.view("doubtful")["estimate"]["of"] == 60
    tab.give("across/00.png", "rising")
    assert read_dataset(data).verified is None and lesson_of(tab).training.verified is None
    tab.answer(tab.view("doubtful")[:1], lambda item: item["proposal"])
    assert read_dataset(data).verified.sum() == 59


def test_saving_obeys_splits_and_groups(tmp_path):
    pile = numbered(tmp_path, 100, side=32)
    splits = ["train"] * 60 + ["val"] * 10 + ["test"] * 24
    rows = [
        f"{n:03}.png,{NAMES[n % 3] * (n % 10 < 7)},p{n // 5},{own}" for n, own in enumerate(splits)
    ]
    (pile / "labels.csv").write_text("\n".join(["path,label,group,split", *rows]))
    tab = Tab(pile, encode=True)
    lesson = lesson_of(tab)
    assert lesson.training.images.names == tab.names[:60] and lesson.proposed == 18
    assert lesson.training.groups.tolist() == [f"p{n // 5}" for n in range(60)]
    assert lesson.test.images.names == [tab.names[n] for n in range(70, 94) if n % 10 < 7]
    shown = tab.view("proposals") + tab.view("ask")
    assert not any("proposal" in item for item in shown if 60 <= item["id"] < 94)
    result = tab.save()["result"]
    assert (result["labelled"], result["test"]["of"]) == (42, 18)


def test_more_passes_over_nothing_after_a_refit(tmp_path):
    tab = Tab(numbered(tmp_path, 300), encode=True)
    tab.answer(tab.view("ask"), true_label)
    first = tab.view("proposals", only=NAMES[0])
    tab.answer(first[:50], true_label)
    rest = tab.view("proposals", only=NAMES[0])
    more = tab.view("proposals", only=NAMES[0], seen=[item["id"] for item in first])
    assert len(first) == 60 and more
    assert [item for item in rest if item["id"] not in {own["id"] for own in first}] == more


def test_cancelling_keeps_the_older_model(tmp_path, monkeypatch):
    data = lay(tmp_path / "set", [f"{NAMES[n % 3]}/{n}.png" for n in range(30)])
    (model := tmp_path / "model.safetensors").write_text("older")
    workspace, started, cancelled = opened(data, encode=True), threading.Event(), threading.Event()
    train = saving.train

    def held(*values, **named):
        with progress.task("Waiting", 4) as advance:
            advance(1)
            started.set()
            cancelled.wait()
        return train(*values, **named)

    monkeypatch.setattr(saving, "train", held)
    workspace.saver.start()
    started.wait()
    assert workspace.state([])["job"] == {"phase": "running", "stage": "Waiting", "share": 0.25}
    workspace.saver.job.cancel()
    cancelled.set()
    workspace.saver.job.thread.join()
    assert workspace.saver.job.status == {"phase": "cancelled"} and model.read_text() == "older"


def grey_picture(workspace, row):
    return np.asarray(Image.open(io.BytesIO(workspace.picture(row, 256, None))).convert("L"))


def test_deep_images_of_many_bands_are_visible(tmp_path):
    images = stripes(4, shape=(16, 16, 7))[0].astype(np.uint16) * 8 + 9000
    for number, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{number:02}.tif", np.moveaxis(image, 2, 0))
    grey = grey_picture(opened(tmp_path), 0)
    assert grey.std() > 25 and np.corrcoef(grey.ravel(), images[0].mean(axis=2).ravel())[0, 1] > 0.9


@pytest.mark.parametrize("count", [12, 100, 300])
def test_one_full_range_image_darkens_no_other(tmp_path, count):
    images = stripes(count, 1, shape=(16, 16))[0].astype(np.uint16) * 16
    images[0] *= 16
    images[1] //= 4
    for number, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{number:03}.tif", image)
    workspace = opened(tmp_path)
    bright, dim, usual = (grey_picture(workspace, row) for row in range(3))
    assert min(bright.std(), usual.std()) > 35 and dim.mean() < usual.mean() / 2


def test_broken_files_are_explained_and_not_counted(tmp_path):
    pile = numbered(tmp_path, 12)
    (pile / "broken.png").write_bytes(b"not a picture")
    shutil.copy(pile / "broken.png", pile / "also.jpg")
    tab = Tab(pile, encode=True)
    tab.answer(tab.view("random"), true_label)
    assert [tab.state()[key] for key in ("labelled", "usable", "unreadable")] == [12, 12, 2]
    assert all(item["name"] in item["failure"] for item in tab.view("unreadable"))
    assert read_dataset(pile).verified is None
