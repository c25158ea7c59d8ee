"""Folders and zips as data sets."""

import unicodedata

import numpy as np
import pytest
from image_files import write_tree, zip_tree

from patchpool.datasets import read_dataset
from patchpool.errors import DataError, OptionError
from patchpool.images import load_pixels, survey


@pytest.fixture(params=["folder", "zip", "wrapped zip"])
def tree(request, tmp_path):
    def make(*names):
        root = write_tree(tmp_path / "data", names)
        if request.param == "folder":
            return root
        return zip_tree(root, tmp_path / "data.ZIP", "My set/" if "wrap" in request.param else "")

    return make


def test_clutter_is_neither_image_nor_class(tree):
    clutter = [".git/a.png", "cat/.cache/a.png", "cat/._1.png", "__MACOSX/cat/1.png"]
    dataset = read_dataset(
        tree("dog/2.PNG", "cat/1.png", *clutter, "cat/Thumbs.db", "docs/notes.txt", "cover.jpg")
    )
    assert dataset.labels.tolist() == ["cat", "dog"]
    assert dataset.test is None
    notes = " ".join(dataset.notes)
    assert "notes.txt" in notes
    assert "cover.jpg" in notes


def test_a_folder_and_its_zip_have_one_order(tmp_path):
    root = write_tree(
        tmp_path / "data", ["b/1.png", "a b/1.png", "a/x/2.png", "a/x.png", "B/1.png"]
    )
    X, y = read_dataset(root)
    zipped_X, zipped_y = read_dataset(zip_tree(root, tmp_path / "data.zip"))
    np.testing.assert_array_equal(list(X), list(zipped_X))
    np.testing.assert_array_equal(y, zipped_y)


def test_deeper_folders_are_merged_and_noted(tree):
    dataset = read_dataset(tree("cat/may/1.png", "cat/june/1.png", "dog/1.png"))
    assert dataset.labels.tolist() == ["cat", "cat", "dog"]
    assert any("Merged 2 deeper folders" in note and "cat/may" in note for note in dataset.notes)


def test_a_lone_class_is_not_a_wrapper(tree):
    assert (
        read_dataset(tree("cat/1.png", "cat/2.png", "cat/x/3.png")).labels.tolist() == ["cat"] * 3
    )


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = write_tree(tmp_path / "data", ["cat/1.png"])
    write_tree(tmp_path, ["elsewhere/1.png"])
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "cat" / "2.png").symlink_to(tmp_path / "elsewhere" / "1.png")
    (root / "cat" / "3.png").symlink_to(tmp_path / "gone.png")
    (root / "cat" / "up").symlink_to(root)
    X, y = read_dataset(root)
    assert y.tolist() == ["cat", "cat", "cat", "dog"]
    assert list(load_pixels(X, survey(X)).failures) == [2]


def test_splits_are_not_classes(tree):
    path = tree("Train/a/1.png", "Train/b/1.png", "VALID/a/1.png", "test/b/deep/1.png")
    dataset = read_dataset(path)
    assert dataset.labels.tolist() == ["a", "b"]
    assert dataset.test.labels.tolist() == ["b"]
    assert any("val is not used" in note for note in dataset.notes)
    assert read_dataset(path, split="test").labels.tolist() == ["b"]
    assert read_dataset(path, split="val").labels.tolist() == ["a"]
    assert read_dataset(path, split="train").test is None


def test_val_stands_in_for_an_unlabelled_test(tree):
    dataset = read_dataset(tree("train/train/a/1.png", "val/a/1.png", "test/1.png"))
    assert (dataset.labels.tolist(), dataset.test.labels.tolist()) == (["a"], ["a"])
    assert any("Ignored the test split" in note for note in dataset.notes)


def test_a_train_can_be_a_vehicle(tree):
    dataset = read_dataset(tree("train/1.png", "truck/1.png"), split="test")
    assert dataset.labels.tolist() == ["train", "truck"]


def test_labels_and_groups_from_names(tree):
    path = tree("cat.p1.png", "dog.p2.png")
    dataset = read_dataset(path, label_from=r"^([a-z]+)\.", group_from=r"p\d")
    assert (dataset.labels.tolist(), dataset.groups.tolist()) == (["cat", "dog"], ["p1", "p2"])
    targets = read_dataset(path, label_from=r"p(\d)", regression=True).labels
    np.testing.assert_array_equal(targets, [1.0, 2.0], strict=True)
    with pytest.raises(DataError, match=r"finds nothing in 1 name: .*dog\.p2\.png"):
        read_dataset(path, label_from="cat")
    with pytest.raises(OptionError, match="not a regular expression"):
        read_dataset(path, label_from="(")
    with pytest.raises(OptionError, match="`label_column` does not apply"):
        read_dataset(path, label_column="label")


def test_a_flat_folder_suggests_a_pattern(tmp_path):
    with pytest.raises(DataError, match="`label_from` with"):
        read_dataset(write_tree(tmp_path / "data", ["cat.1.png"]))
    assert "`label_from`" in read_dataset(tmp_path).notes[0]


def test_groups_from_folders(tree):
    dataset = read_dataset(tree("ill/ann/1.png", "well/bob/1.png"), group_from="/(.+)/")
    assert dataset.groups.tolist() == ["ann", "bob"]


def test_accents_have_one_spelling(tree):
    decomposed = unicodedata.normalize("NFD", "rayé")
    assert read_dataset(tree(f"{decomposed}/1.png", "猫/1.png")).labels.tolist() == ["rayé", "猫"]


def test_zip_names_from_macos(tmp_path):
    path = zip_tree(write_tree(tmp_path / "data", ["cafXXX/1.png", "b/1.png"]), tmp_path / "a.zip")
    path.write_bytes(path.read_bytes().replace(b"XXX", "e\u0301".encode()))
    X, y = read_dataset(path)
    assert y.tolist() == ["b", "café"]
    assert X[1].shape == (6, 6, 3)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("empty", "holds no images"),
        ("gone", "no such file"),
        ("a.zip", "not a zip file"),
        ("a.xlsx", "a data set is a folder"),
    ],
)
def test_what_is_no_data_set(tmp_path, name, cause):
    (tmp_path / "empty" / "cat").mkdir(parents=True)
    (tmp_path / "a.zip").write_text("text")
    (tmp_path / "a.xlsx").write_text("text")
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        read_dataset(tmp_path / name)


def test_a_shared_set(shared_data):
    X, y = read_dataset(shared_data / "eurosat-test.zip")
    assert (len(X), len(set(y))) == (1500, 10)
    assert load_pixels(X[::100], survey(X)).pixels.shape == (15, 64, 64, 3)
