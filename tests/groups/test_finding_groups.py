"""The groups of images that have no labels."""

import pytest
from PIL import Image

from patchpool.datasets.reading import find_groups, find_images

NAMES = ["ann/left/1.png", "ann/right/2.png", "bob/left/3.png"]


@pytest.fixture
def root(tmp_path):
    for name in NAMES:
        (path := tmp_path / "new" / name).parent.mkdir(parents=True)
        Image.new("L", (8, 8)).save(path)
    rows = [f"{name},{name[:3]}\n" for name in NAMES]
    (tmp_path / "new/a.csv").write_text("".join(["path,group\n", *rows]))
    (tmp_path / "new/b.csv").write_text(f"path\n{NAMES[0]}\n")
    return tmp_path / "new"


def groups_of(*paths, pattern=None, **reading):
    paths = list(map(str, paths))
    groups = find_groups(paths, images := find_images(paths, **reading), pattern, None, **reading)
    assert len(groups) == len(images)
    return " ".join(groups)


@pytest.mark.parametrize("given", ["", "a.csv"])
@pytest.mark.parametrize("pattern", ["^([^/]+)/", "new/([^/]+)/"])
def test_a_pattern_may_start_below_the_input_as_in_training(root, monkeypatch, given, pattern):
    monkeypatch.chdir(root.parent)
    for path in (root / given, f"./new/{given}"):
        assert groups_of(path, pattern=pattern) == "ann ann bob"


def test_folders_that_are_each_given_are_their_own_groups(root, monkeypatch):
    monkeypatch.chdir(root)
    assert groups_of("ann", "bob", pattern="^([^/]+)/") == "ann ann bob"


def test_exclude_applies_to_a_tables_rows_and_their_groups(root):
    assert groups_of(root / "a.csv", exclude=["right"]) == "ann bob"


def test_a_table_with_no_groups_does_not_hide_those_of_another(root):
    assert groups_of(root / "b.csv", root / "a.csv") == "no group ann ann bob"
