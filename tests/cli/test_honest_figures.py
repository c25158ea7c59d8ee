"""Sets on which a figure could flatter, or a failure could pass in silence."""

import re

import numpy as np
import pytest
from image_files import noise, save
from PIL import Image
from seeds import generator
from synthetic import stripes

from patchpool import PatchPoolClassifier, PatchPoolRegressor, load

QUICK = ("--preset=fast", "--atoms=16", "--symmetry=none")
PARAMETERS = {"preset": "fast", "atoms": 16, "symmetry": "none"}


@pytest.fixture
def train(cli, tmp_path):
    def train(images, labels, *flags):
        np.savez(tmp_path / "data.npz", images=images, labels=labels)
        return cli("train", tmp_path / "data.npz", "-o", tmp_path / "model", *QUICK, *flags)

    return train


def warned(values, phrase):
    return any(phrase in text for text in values["warnings"])


def test_flipped_copies_do_not_teach_random_labels(train):
    images = noise(60, 16, 16)
    found = train(np.r_[images, images[:, ::-1], images[:, :, ::-1]], np.arange(180) % 2, "--json")
    assert found.values["expected"]["interval"][0] < 0.5
    assert found.values["near_copies"] == 180
    assert "180 images that are copies or near copies, in 60 sets" in found.err


def test_frames_of_a_clip_do_not_teach_random_labels(train):
    frames = (noise(6, 16, 16) // 2).repeat(20, axis=0) + noise(120, 16, 16, seed=1) // 64
    values = train(frames, np.arange(120) // 60, "--json").values
    # All six are right by luck once in 64 times, and even that shows only 54%.
    assert values["expected"]["interval"][0] < 0.55
    assert values["near_copies"] == 120


def test_a_test_set_far_below_the_estimate_is_called_out(cli, model, write_classes, tmp_path):
    harder = write_classes(tmp_path / "harder", seed=2, noise=3000)
    assert warned(cli("evaluate", model, harder, "--json").values, "clearly below the estimate")


def test_a_model_that_guesses_says_so_everywhere(cli, train, tmp_path):
    images, labels = noise(100, 16, 16), np.where(np.arange(100) < 10, "bad", "good")
    phrase = "no better than always answering 'good'"
    found = train(images, labels, "--json", "--report", tmp_path / "page.html")
    assert warned(found.values, phrase) and f"Warning: The model does {phrase}" in found.err
    assert "no better than always answering" in (tmp_path / "page.html").read_text()
    assert phrase in cli("inspect", tmp_path / "model").err
    with pytest.warns(UserWarning, match=phrase):
        PatchPoolClassifier(**PARAMETERS).fit(images, labels)
    with pytest.warns(UserWarning, match="always answering the mean"):
        PatchPoolRegressor(**PARAMETERS).fit(images, np.arange(100) % 7)


def test_a_sound_set_gets_no_warning_and_every_image_counts(train):
    values = train(*stripes(15), "--json").values
    assert values["warnings"] == [] and "expected_by_runs" not in values
    assert (values["expected"]["images"], values["expected"]["folds"]) == (45, 10)
    assert train(*stripes(15), "--json", "--holdout=0.2").values["expected"]["images"] == 9


def test_two_of_a_class_count_in_the_balanced_accuracy(train):
    images, labels = noise(302, 16, 16), np.where(np.arange(302) < 2, "bad", "good")
    found = train(images, labels)
    assert re.search(r"(?s)Balanced accuracy .*\(95% interval.*caught \d of 2\n", found.out)
    values = train(images, labels, "--holdout=0.2", "--json").values
    assert (
        values["expected"]["balanced_accuracy"] <= 0.5 < values["expected"]["balanced_interval"][1]
    )
    assert warned(values, "No image of 'bad' could be held out")


def test_a_score_on_training_images_is_called_out(cli, model, train_set, test_set, tmp_path):
    found = cli("evaluate", model, train_set)
    assert "trained on 100% of these images" in found.err and "test image" not in found.out
    assert warned(cli("evaluate", model, train_set, "--json").values, "trained on 100%")
    assert cli("evaluate", model, test_set, "--json").values["warnings"] == []
    cli("report", model, train_set, "-o", tmp_path / "page.html")
    assert "trained on 100%" in (tmp_path / "page.html").read_text()
    images, labels = stripes(4, seed=5)
    labels = np.tile(["across", "rising", "falling"], 4)
    with pytest.warns(UserWarning, match="After partial_fit"):
        updated = load(model).partial_fit(images[:6], labels[:6])
    with pytest.warns(UserWarning, match="trained on 50%"):
        updated.score(images, labels)


def test_flipped_training_images_in_the_test_set_are_called_out(train, tmp_path):
    images, labels = stripes(10, noise=60)
    np.savez(tmp_path / "test.npz", images=images[:12, ::-1, ::-1], labels=labels[:12])
    values = train(images, labels, "--json", "--test", tmp_path / "test.npz").values
    assert values["test"]["duplicates"] == 12 and warned(values, "On the test set")


@pytest.mark.parametrize("second", ["0.png", "copy.jpg"])
def test_one_image_with_two_labels_is_named(cli, tmp_path, second):
    images, labels = stripes(8, shape=(48, 48), noise=40)
    rows = [
        f"{save(tmp_path / f'{n}.png', image).name},{labels[n]}" for n, image in enumerate(images)
    ]
    Image.fromarray(images[0]).save(tmp_path / "copy.jpg", quality=95)
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows, f"{second},class 1"]))
    values = cli(
        "train", tmp_path / "labels.csv", "-o", tmp_path / "model", *QUICK, "--json"
    ).values
    (text,) = values["warnings"]
    assert "two labels, in 1 case" in text and second in text


def test_predicts_own_table_teaches_no_class_called_unknown(cli, model, write_classes, tmp_path):
    folder, table = write_classes(tmp_path / "new", per_class=8, seed=2), tmp_path / "answers.csv"
    save(folder / "blank.png", noise(24, 24, 3))
    (folder / "broken.png").write_bytes(b"")
    cli("predict", model, folder, "--min-confidence=0.9", "--csv", table)
    assert ",unknown," in table.read_text().partition("\n")[2]
    found = cli("train", table, "-o", tmp_path / "model", *QUICK, "--json")
    assert found.values["classes"] == ["across", "falling", "rising"]
    assert "Left out" in found.err


def test_a_threshold_that_flags_most_images_is_called_out(train):
    values = train(
        noise(80, 16, 16), np.arange(80) % 2, "--positive=1", "--recall=0.95", "--json"
    ).values
    assert warned(values, "flags most images") and warned(values, "a lower --recall")
    assert values["expected"]["misses"]["of"] == 40


def test_runs_of_files_that_do_worse_are_printed_too(train):
    # Each day has a tint of its own, and the days of one label have nothing else in common.
    hues = np.r_[0:10:2, 1:10:2].repeat(20)[:, None] / 10 + np.arange(3) / 3
    tints = (96 + 80 * np.cos(2 * np.pi * hues)).astype(np.uint8)
    days = noise(200, 16, 16, 3) // 4 + tints[:, None, None]
    found = train(days, np.arange(200) // 100)
    assert "more images like these" in found.out and "another day's images" in found.out
    values = train(days, np.arange(200) // 100, "--json").values
    assert values["expected"]["accuracy"] > 0.7 > 0.4 > values["expected_by_runs"]["accuracy"]


@pytest.mark.parametrize(("usual", "rare"), [(25, 85), (25, -40), (900, 4)])
def test_what_was_trained_on_can_be_predicted(cli, train, tmp_path, usual, rare):
    frames, labels = generator(0).normal(usual, 1.2, (1500, 8, 8)), np.zeros(1500, int)
    frames[[3, 700, 1402]] += rare - usual
    labels[[3, 700, 1402]] = 1
    assert train(frames.astype(np.float32), labels, "--holdout=0").status == 0
    rows = cli("predict", tmp_path / "model", tmp_path / "data.npz", "--json").rows
    answers = np.array([int(row["label"]) for row in rows])  # No frame is refused for its scale.
    # A rare class is favoured, so one usual frame in a thousand may be taken for it.
    assert answers[labels == 1].all() and answers[labels == 0].mean() < 0.002
