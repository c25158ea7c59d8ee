"""Data sets as people publish them. Every refusal is tested by following its advice."""

import json
import pickle
import re
import tarfile
import zipfile
from collections import Counter
from os.path import abspath

import numpy as np
import pytest
from image_files import noise, save, write_tree, zip_tree

from patchpool import DataError, read_dataset
from patchpool.datasets import find_images

PETS = {"cat": 2, "dog": 2}


def pets(*patterns):
    return [each.format(kind=kind, n=n) for each in patterns for n, kind in enumerate([*PETS] * 2)]


def counts(dataset):
    return dict(Counter(dataset.labels.tolist()))


def notes(dataset):
    return " ".join(dataset.notes)


def write_mask(path, n=0, **options):
    mask = np.zeros((12, 12), np.uint8)
    mask[2 : 2 + n, 3:8] = 255
    return save(path, mask, **options)


def advice(path, **options):
    """The refusal's message, and the values that it suggests for each option."""
    with pytest.raises(DataError) as refusal:
        read_dataset(path, **options)
    text = str(refusal.value)
    return text, [{name: value} for name, value in re.findall(r"`(\w+)` '([^']+)'", text)]


@pytest.fixture
def tree(tmp_path):
    def make(names, **tables):
        root = write_tree(tmp_path / "data", names)
        for name, lines in tables.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text("\n".join(lines) + "\n", "utf-8")
        return root

    return make


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{kind}", "test_set/{kind}"),
        ("seg_train/seg_train/{kind}", "seg_test/seg_test/{kind}"),
        ("v2/TrainImages/{kind}", "v2/Hold-out/{kind}"),
        ("trainset/images/{kind}", "dev/images/{kind}"),
        ("train_augmented/{kind}", "test_original/{kind}"),
        ("{kind}/train", "{kind}/Testing"),
        ("all/{kind}/train", "all/{kind}/val"),
        ("{kind}_train", "{kind}_test"),
    ],
)
def test_splits_under_any_name_and_at_any_depth(tree, train, test):
    dataset = read_dataset(tree(pets(train + "/{n}.png", train + "/b{n}.png", test + "/{n}.png")))
    assert (counts(dataset), counts(dataset.test)) == ({"cat": 4, "dog": 4}, PETS)


@pytest.mark.parametrize("test", ["test", "test/test", "test/images", "test/a/unknown", "test/{n}"])
def test_an_unlabelled_test_folder_does_not_displace_val(tree, test):
    root = tree(pets("train/{kind}/{n}.png", "val/{kind}/{n}.png", test + "/x{n}.png"))
    for held_out in (read_dataset(root).test, read_dataset(root, split="test")):
        assert counts(held_out) == PETS and "val" in held_out.images.names[0]
    assert "Ignored the test split, of 4 images" in notes(read_dataset(root))


@pytest.mark.parametrize("tops", [("fold1", "fold2"), ("train", "check"), ("set A", "set B")])
def test_folders_that_may_be_splits_are_refused(tree, tops):
    root = tree(pets(*(top + "/{kind}/{n}.png" for top in tops)))
    below, above = advice(root)[1]
    assert counts(read_dataset(root, **below)) == {"cat": 4, "dog": 4}
    assert counts(read_dataset(root, **above)) == dict.fromkeys(tops, 4)


def test_several_sets_with_splits_are_refused(tree):
    root = tree([f"{a}/{b}/{c}/1.png" for a in PETS for b in ("train", "test") for c in "xy"])
    (option,) = advice(root)[1]
    assert counts(read_dataset(root, **option).test) == PETS
    assert counts(read_dataset(root / "cat")) == {"x": 1, "y": 1}


def test_classes_that_only_sound_like_splits_or_masks_are_classes(tree):
    names = ["freight_train", "test_tube", "valid", "invalid", "mask", "no_mask", ".5mm"]
    root = tree([f"{name}/{place}{n}.png" for name in names for place in ["", "x"] for n in (0, 1)])
    assert counts(read_dataset(root)) == dict.fromkeys(names, 4)


def test_like_folders_in_every_class_are_merged(tree):
    assert counts(read_dataset(tree(pets("{kind}/in/{n}.png", "{kind}/out/{n}.png")))) == {
        "cat": 4,
        "dog": 4,
    }


def test_every_file_is_counted(tree):
    strays = ["docs/figure.png", ".old/cat/1.png", ".old/cat/2.png", "data/cat/._0.png", "a.xml"]
    dataset = read_dataset(
        tree([*pets("data/{kind}/{n}.png"), "data/cat/9_x.png", *strays]), exclude="*_x.*"
    )
    assert counts(dataset) == PETS
    assert sum(map(int, re.findall(r"Ignored (\d+)", notes(dataset)))) == len(strays) + 1
    assert "2 images hidden by a dot" in notes(dataset)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{kind}/{n}.jpg", "{kind}/{n}.png"),
        ("{kind}/{n}.png", "{kind}/{n}_mask.png"),
        ("{kind}/{n}.png", "{kind}/GT_{n}.bmp"),
        ("{kind}/{n}.png", "{kind}/masks/{n}.png"),
        ("{kind}/{n}.png", "ground_truth/{kind}/{n}_mask.png"),
        ("{kind}/images/{n}.png", "{kind}/outlines/{n}.png"),
        ("images/{kind}/{n}.png", "masks/{kind}/{n}.png"),
    ],
)
def test_masks_are_not_trained_on(tree, image, mask):
    root = tree(pets(image))
    for n, name in enumerate(pets(mask)):
        write_mask(root / name, n)
    dataset = read_dataset(root)
    assert sorted(dataset.images.names) == sorted(str(root / name) for name in pets(image))
    assert counts(dataset) == PETS and "Ignored 4 masks" in notes(dataset)
    assert len(read_dataset(root, keep_masks=True, label_from="(.)").labels) == 8


def test_pairs_of_drawings_are_refused(tmp_path):
    for n, name in enumerate(pets("{kind}/{n}.bmp", "{kind}/{n}.png")):
        write_mask(tmp_path / name, n)
    assert "`exclude`" in advice(tmp_path)[0]
    assert counts(read_dataset(tmp_path, exclude="*.png")) == PETS
    assert counts(read_dataset(tmp_path, keep_masks=True)) == {"cat": 4, "dog": 4}


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.xz"])
def test_a_tar_archive_is_read_as_its_folder(tree, tmp_path, suffix):
    root, path = tree(pets("{kind}/{n}.png")), tmp_path / f"data.{suffix}"
    (root / "dog" / "link.png").symlink_to("1.png")
    with tarfile.open(path, f"w:{suffix[4:]}") as archive:
        archive.add(root, "./data")
    packed, plain = read_dataset(path), read_dataset(root)
    assert counts(packed) == counts(plain) == {"cat": 2, "dog": 3}
    np.testing.assert_array_equal(
        list(pickle.loads(pickle.dumps(packed.images))), list(plain.images)
    )


def test_a_zips_encoding_is_never_guessed(tmp_path):
    path, content = tmp_path / "data.zip", save(tmp_path / "a.png", noise(6, 6)).read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("XXXX/1.png", content)
        archive.writestr("good/1.png", content)
    path.write_bytes(
        path.read_bytes().replace(b"XXXX", "表面".encode("cp932"))
    )  # It holds a backslash.
    assert "`zip_encoding`" in advice(path)[0]
    assert counts(read_dataset(path, zip_encoding="cp932")) == {"good": 1, "表面": 1}
    assert find_images(path, zip_encoding="cp932")[1].shape == (6, 6, 1)


def test_groups_need_not_be_in_the_test_sets_names(tree):
    dataset = read_dataset(
        tree(pets("train/{kind}/p{n}.png", "test/{kind}/{n}.png")), group_from=r"p\d"
    )
    assert len(set(dataset.groups)) == 4 and dataset.test.groups is None


@pytest.mark.parametrize(
    ("images", "name", "header", "row"),
    [
        ("train/c{n}.png", "train.csv", "id,label", "c{n},{kind}"),
        ("pictures/000{n}.jpg", "a.csv", "kind;photo", "{kind};{n}"),
        ("pictures/c{n}.jpg", "a.csv", "", "c{n},{kind}"),
        ("images/c{n}.jpg", "meta/a.csv", "image_id,class", "c{n},{kind}"),
        ("{n}.png", "a.csv", "image,choice", "/data/upload/3/0a1b2c3d-{n}.png,{kind}"),
        ("x/a {n}.png", "a.csv", "url,label", "https://host.test/x/a%20{n}.png?key=1,{kind}"),
        ("x/{n}.png", "a.csv", "image,label", "/data/local-files/?d=x/{n}.png,{kind}"),
        ("{kind}/x/{n}.png", "a.csv", "path,label", "C:\\Users\\x\\{n}.png,{kind}"),
        ("images/{n}.png", "train.txt", "", "images/{n}.png   {kind}"),
        ("{n}.png", "a.txt", "file label", "{n}.png {kind}"),
        ("{n}.png", "a.csv", "path,x,y,kind", "{n}.png,{n},{n},{kind}"),
        ("{n}.png", "a.csv", "path,label,outline", "{n}.png,{kind}," + "1 " * 70_000),
        ("{n}.png", "a.jsonl", "", '{{"file_name": "{n}.png", "label": "{kind}"}}'),
    ],
    ids=lambda value: value[:16],
)
def test_a_table_finds_its_images(tree, images, name, header, row):
    dataset = read_dataset(tree(pets(images), **{name: [header, *pets(row)]}) / name)
    assert dataset.labels.tolist() == ["cat", "dog"] * 2
    assert [each.split("data/", 1)[1] for each in map(abspath, dataset.images.names)] == pets(
        images
    )


def test_ids_in_several_folders_go_by_the_tables_name_or_by_a_flag(tree):
    rows = ["id,label", *pets("{n},{kind}")]
    root = tree(pets("train/{n}.png", "test/{n}.png"), **{"test.csv": rows, "all.csv": rows})
    assert all("test" in name[-11:] for name in read_dataset(root / "test.csv").images.names)
    assert "`images`" in advice(root / "all.csv")[0]
    assert all(
        "train" in name[-11:]
        for name in read_dataset(root / "all.csv", images=root / "train").images.names
    )


@pytest.mark.parametrize(
    ("title", "train", "test"),
    [("split", "train", "test"), ("Usage", "Training", "Val"), ("is_valid", "False", "True")],
)
def test_a_split_column(tree, title, train, test):
    rows = pets("a{n}.png,{kind}," + train, "b{n}.png,{kind}," + train, "c{n}.png,{kind}," + test)
    root = tree([row[:6] for row in rows], **{"a.csv": [f"path,label,{title}", *rows]})
    for place in (root, root / "a.csv"):
        assert (len(read_dataset(place).labels), counts(read_dataset(place).test)) == (8, PETS)
    assert counts(read_dataset(root / "a.csv", split="test")) == PETS


def test_splits_with_no_names_are_refused(tree):
    root = tree(pets("{n}.png"), **{"a.csv": ["path,kind,split", *pets("{n}.png,{kind},{n}")]})
    assert "`split_column` none" in advice(root / "a.csv")[0]
    assert counts(read_dataset(root / "a.csv", split_column="none")) == PETS


def test_one_hot_columns_in_each_split(tree):
    rows = ["filename, cat, dog, Unlabeled", "0.png, 1, 0, 0", "1.png, 0, 1, 0", "2.png, 0, 0, 1"]
    tables = {f"{split}/_classes.csv": rows for split in ("train", "valid")}
    dataset = read_dataset(tree(pets("train/{n}.png", "valid/{n}.png"), **tables))
    assert counts(dataset) == counts(dataset.test) == {"cat": 1, "dog": 1}
    assert "Left out 1 row with no label" in notes(dataset) and "1 image in no table" in notes(
        dataset
    )


def test_json_lines_in_each_split_of_a_zip(tree, tmp_path):
    rows = [json.dumps({"file_name": f"{n}.png", "label": n % 2}) for n in range(4)]
    root = tree(
        pets("train/{n}.png", "test/{n}.png"),
        **{f"{s}/metadata.jsonl": rows for s in ("train", "test")},
    )
    dataset = read_dataset(zip_tree(root, tmp_path / "data.zip"))
    assert counts(dataset) == counts(dataset.test) == {"0": 2, "1": 2}
    assert "/test/" in dataset.test.images.names[0]


def test_tables_named_for_splits_and_a_sample_submission(tree):
    tables = {
        f"{name}.csv": ["id,label", *pets(name[0] + "{n},{kind}")] for name in ("train", "val")
    }
    tables["sample_submission.csv"] = ["id,label", *pets("s{n},cat")]
    dataset = read_dataset(tree(pets(*(f"images/{at}{{n}}.png" for at in "tvs")), **tables))
    assert counts(dataset) == counts(dataset.test) == PETS


def test_a_table_deep_in_a_repository_names_its_flag(tree):
    table = {"src/labels.csv": pets("images/{n}.png  {kind}  mono{n}")}
    root = tree([*pets("src/images/{n}.png"), "doc/images/overview.jpg"], **table)
    assert "`label_column`. '2' has cat, dog" in advice(root)[0]
    assert counts(read_dataset(root, label_column="2")) == PETS


def test_a_table_that_cuts_across_the_folders_is_refused(tree):
    names = [f"site_{'aabb'[n]}/{n}.png" for n in range(4)]
    root = tree(
        names, **{"a.csv": ["path,label", *map(",".join, zip(names, [*PETS] * 2, strict=True))]}
    )
    by_table, by_folder = advice(root)[1]
    assert counts(read_dataset(root, **by_table)) == PETS
    assert counts(read_dataset(root, **by_folder)) == {"site_a": 2, "site_b": 2}


def test_a_table_of_measurements_does_not_displace_class_folders(tree):
    root = tree(
        pets("{kind}/{n}.png"), **{"sizes.csv": ["path,width", *pets("{kind}/{n}.png,{n}")]}
    )
    assert counts(read_dataset(root)) == PETS and "sizes.csv" in notes(read_dataset(root))


@pytest.mark.parametrize(
    ("header", "cells", "classes"),
    [
        ("label", ["cat", "dog", "cat dog"], 3),
        ("label", ["cat", "cat|dog", "dog|fox|cat"], 3),
        ("cat,dog", ["1,0", "0,1", "1,1"], 2),
    ],
)
def test_several_tags_for_each_image_are_refused_by_name(tree, header, cells, classes):
    rows = [f"{n}.png,{cells[n % 3]}" for n in range(12)]
    path = tree([f"{n}.png" for n in range(12)], **{"a.csv": [f"path,{header}", *rows]}) / "a.csv"
    text, (option,) = advice(path)
    assert "multi-label" in text and len(counts(read_dataset(path, **option))) == classes


def test_a_row_for_each_tag_is_refused_and_a_slip_is_not(tree):
    rows = ["path,label", *pets("{n}.png,{kind}")]
    root = tree(
        pets("{n}.png"), **{"a.csv": rows + pets("{n}.png,fox"), "b.csv": [*rows, "0.png,fox"]}
    )
    assert "multi-label" in advice(root / "a.csv")[0]
    assert counts(read_dataset(root / "b.csv")) == PETS | {"fox": 1}


def test_a_likely_group_column_gets_a_hint(tree):
    rows = [f"{n}.png,{kind},P{n // 2}" for n, kind in enumerate([*PETS] * 2)]
    path = tree(pets("{n}.png"), **{"a.csv": ["path,kind,patient_id", *rows]}) / "a.csv"
    assert "`group_column` 'patient_id'" in notes(read_dataset(path))
    assert len(set(read_dataset(path, group_column="patient_id").groups)) == 2


def test_loose_images_of_one_name_are_counted_in_every_split(tree):
    splits = ("train", "val", "test")
    root = tree(
        pets(*(f"{each}/{{kind}}/{{n}}.png" for each in splits))
        + [f"{each}/x.png" for each in splits]
    )
    assert notes(read_dataset(root)).count("Ignored 1 image in no class folder") == 3
