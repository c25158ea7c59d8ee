"""What labelling tools and the publishers of anomaly sets write."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_files import save, write_tree

from patchpool import DataError, read_dataset
from patchpool.tasks.anomalies.good_names import good_classes, learned_as_flawed

KINDS = ["cat", "dög", "cat", "dög"]
IMAGES = [f"images/p{n}.png" for n in range(4)]


def counts(dataset):
    return dict(Counter(dataset.labels.tolist()))


def notes(dataset):
    return " ".join(dataset.notes)


def folders(root, *names):
    return write_tree(root, [f"{name}/{n}.png" for name in names for n in range(2)])


def task(n, *answers, control="kind", **more):
    results = [[{"from_name": control, "value": {"choices": [each]}}] for each in answers]
    return {
        "id": n,
        "data": {"image": f"/data/upload/1/0a1b2c3d-p{n}.png"},
        "annotations": [{"result": each, "was_cancelled": False} for each in results],
        "predictions": [{"result": [{"from_name": control, "value": {"choices": ["fox"]}}]}],
    } | more


ROWS = list(enumerate(KINDS))
EXPORTS = {
    "Label Studio, short": [
        {"id": n, "image": f"/data/local-files/?d=images/p{n}.png", "pet": kind, "annotator": 1}
        | {"annotation_id": n, "created_at": "2024", "updated_at": "2024", "lead_time": 1.5}
        for n, kind in ROWS
    ],
    "Label Studio, full": [task(n, kind) for n, kind in ROWS] + [task(4)],
    "Label Studio, relabelled": [
        task(n, kind, data={"image": f"p{n}.png", "label": "old"}) for n, kind in ROWS
    ],
    "FiftyOne, numbers": {"classes": KINDS[:2], "labels": {f"p{n}": n % 2 for n in range(4)}},
    "FiftyOne, retyped": {
        "classes": KINDS[:2],
        "labels": {"p0": 0.0, "p1": "1", "p2": "cat", "p3": 1},
    },
    "FiftyOne, names": {"classes": None, "labels": {f"p{n}": k for n, k in ROWS} | {"p4": None}},
    "FiftyOne, attributes": {
        "classes": KINDS[:2],
        "labels": {f"p{n}": {"label": n % 2, "confidence": 0.5} for n in range(4)},
    },
    "FiftyOne, samples": {
        "samples": [
            {"filepath": IMAGES[n], "tags": [], "_media_type": "image"}
            | {"truth": {"_cls": "Classification", "label": kind}}
            for n, kind in ROWS
        ]
    },
    "names": dict(zip(IMAGES, KINDS, strict=True)),
    "pairs": [list(pair) for pair in zip(IMAGES, KINDS, strict=True)],
    "columns": {"path": IMAGES, "label": KINDS},
    "pandas": {"path": dict(enumerate(IMAGES)), "label": dict(ROWS)},
    "wrapped": {"version": 2, "items": [{"file": IMAGES[n], "label": [k]} for n, k in ROWS]},
}


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("pile"), [*IMAGES, "images/p4.png"])


@pytest.mark.parametrize("form", EXPORTS)
@given(st.sampled_from([None, 2, "\t"]), st.booleans(), st.booleans(), st.booleans())
def test_json_is_a_table_however_it_is_saved(pile, form, indent, escaped, windows, ordered):
    text = json.dumps(EXPORTS[form], indent=indent, ensure_ascii=escaped, sort_keys=ordered)
    encoding, newline = ("utf-8-sig", "\r\n") if windows else ("utf-8", "\n")
    (pile / "export.json").write_text(text + "\n", encoding, newline=newline)
    for source in (pile, pile / "export.json"):
        X, y = read_dataset(source)
        assert y.tolist() == KINDS and X.names == [str(pile / name) for name in IMAGES]


def test_a_cancelled_answer_is_no_label(tmp_path):
    tasks = [task(n, kind) for n, kind in ROWS]
    tasks[0]["annotations"][0]["was_cancelled"] = True
    (write_tree(tmp_path, IMAGES) / "a.json").write_text(json.dumps(tasks))
    assert counts(read_dataset(tmp_path)) == {"cat": 1, "dög": 2}


@pytest.mark.parametrize(
    "text",
    ["", "3", "[]", "[1]", '[{"a": 1},', '{"classes": ["a"], "labels": {"p0": 0, "p1": 7}}'],
)
def test_other_json_is_refused_by_name(pile, text):
    (pile / "export.json").write_text(text)
    with pytest.raises(DataError, match=r"export\.json") as refusal:
        read_dataset(pile / "export.json")
    assert "damaged" not in str(refusal.value)


COCO = json.dumps({"images": [{"file_name": "p0.png"}], "annotations": [], "categories": []})
VOC = "<annotation>\n<filename>p0.png</filename><object><name>cat</name></object></annotation>"
BOX = {"original_width": 6, "from_name": "box", "value": {"x": 1, "rectanglelabels": ["cat"]}}


@pytest.mark.parametrize("default_label", [None, "good"])
@pytest.mark.parametrize(
    ("images", "name", "text", "said"),
    [
        (["images"], "annotations/instances.json", COCO, "COCO"),
        (["train", "valid"], "train/_annotations.coco.json", COCO, "COCO"),
        (["train2017", "val2017"], "annotations/a.json", COCO, "COCO"),
        (["images/train", "images/val"], "labels/train/0.txt", "1 0.5 0.5 0.2 1\r\n", "YOLO"),
        (["obj_train_data"], "obj_train_data/0.txt", "0 .5 0.5 0.25 0.1", "YOLO"),
        (["train/images", "test/images"], "data.yaml", "train: a\nnames: [cat]", "YOLO"),
        (["VOC/JPEGImages"], "VOC/Annotations/0.xml", VOC, "VOC"),
        (["."], "0.xml", VOC, "VOC"),
    ],
)
def test_an_export_of_boxes_is_named(tmp_path, images, name, text, said, default_label):
    (path := folders(tmp_path, *images) / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    for source in (tmp_path, path):
        with pytest.raises(DataError, match=f"{said} export") as refusal:
            read_dataset(source, default_label=default_label)
        assert "anomaly" not in str(refusal.value)


@pytest.mark.parametrize(
    "export",
    [
        [task(n, annotations=[{"result": [BOX]}], predictions=[]) for n in range(4)],
        [{"image": name, "label": [BOX]} for name in IMAGES],
        {"classes": ["cat"], "labels": {"p0": [{"label": 0, "bounding_box": [0, 0, 1, 1]}]}},
    ],
)
def test_boxes_in_json_are_not_classes(pile, export):
    (pile / "export.json").write_text(json.dumps(export))
    for source in (pile, pile / "export.json"):
        with pytest.raises(DataError, match="marks objects"):
            read_dataset(source, default_label="good")


def test_boxes_do_not_displace_class_folders(tmp_path):
    (folders(tmp_path, "cat", "dog") / "cat/0.xml").write_text(VOC)
    (tmp_path / "coco.json").write_text(COCO)
    assert counts(read_dataset(tmp_path)) == {"cat": 2, "dog": 2}


@pytest.mark.parametrize("header", ["label,lot", "Label,class", "class,lot", "y,lot"])
def test_an_empty_column_of_labels_is_an_error(tmp_path, header):
    rows = [f"{name},,{n % 2}" for n, name in enumerate(IMAGES)]
    (write_tree(tmp_path, IMAGES) / "a.csv").write_text("\n".join([f"path,{header}", *rows]))
    for source in (tmp_path, tmp_path / "a.csv"):
        with pytest.raises(DataError, match=f"no row has a label in the column '{header[0]}"):
            read_dataset(source)
    assert counts(read_dataset(tmp_path, label_column=header.split(",")[1])) == {"0": 2, "1": 2}


def test_a_row_does_not_take_another_folders_image(tmp_path):
    (folders(tmp_path, "x/cat", "x/dog") / "x/cat/1.png").unlink()
    (tmp_path / "a.csv").write_text("path,label\ncat/0.png,a\ncat/1.png,a\ndog/0.png,b")
    assert "Missing 1 listed file: cat/1.png" in notes(read_dataset(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    "name", ["no_label", "Unlabeled", "_unlabelled", "not labelled", "unsorted_images", "toLabel"]
)
@pytest.mark.parametrize("layout", ["{}", "set/{}", "labelled/{}"])
def test_a_folder_that_says_no_label_is_not_a_class(tmp_path, name, layout):
    own = layout.format(name).removeprefix("labelled/")
    dataset = read_dataset(folders(tmp_path, layout.format("cat"), layout.format("notable"), own))
    assert counts(dataset) == {"cat": 2, "notable": 2} and "2 images whose" in notes(dataset)


@pytest.mark.parametrize("layout", ["{}", "wrapped/{}"])
@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("no_label", ["good"]),
        ("no_label", ["good", "torn_label"]),
        ("unknown", ["cat", "dog"]),
        ("Unreadable", ["good"]),
    ],
)
def test_a_folder_that_may_be_a_class_is_asked_about(tmp_path, name, others, layout):
    with pytest.raises(DataError, match="could be a class") as refusal:
        read_dataset(folders(tmp_path, *map(layout.format, [name, *others])))
    kept, left = (dict([pair]) for pair in re.findall(r"`(\w+)` '([^']+)'", str(refusal.value)))
    assert set(read_dataset(tmp_path, **kept).labels) == {name, *others}
    assert set(read_dataset(tmp_path, **left).labels) == set(others)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("cat,dog,unfamiliar", "cat,dog"),
        ("cat,dog,unknown,unreadable", "cat,dog"),
        ("cat,unknown,unknown (2)", "cat,unknown (2)"),
        ("known,unknown", "known,unknown"),
        ("cat/tabby,cat/unknown,dog", "cat,dog"),
        ("train/cat,train/dog,test/cat,test/unknown", "cat,dog"),
    ],
)
def test_images_that_sorting_left_unanswered_are_no_class(tmp_path, names, classes):
    dataset = read_dataset(folders(tmp_path, *names.split(",")))
    assert set(dataset.labels) == set(classes.split(",")) >= set((dataset.test or dataset).labels)
    assert ("gave no class" in notes(dataset)) == (names != classes and "tabby" not in names)


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        ("cat,dog,no_label,Unlabeled", {}, "cat,dog"),
        ("cat,dog,no_label", {"label_column": "label"}, "cat,dog"),
        ("cat,dog,unknown", {}, "cat,dog,unknown"),
        ("good,torn_label,no_label", {}, "good,torn_label,no_label"),
        ("good,no_label", {"label_column": "label"}, "good,no_label"),
        ("good,no_label", {}, None),
    ],
)
def test_a_cell_that_says_no_label_is_not_a_class(tmp_path, cells, options, classes):
    folders(tmp_path, *cells.split(","))
    rows = "".join(f"{cell}/0.png,{cell}\n" for cell in cells.split(","))
    (table := tmp_path / "a.csv").write_text(f"path,label\n{rows}")
    if classes is None:
        with pytest.raises(DataError, match="could be a class"):
            read_dataset(table)
    else:
        assert read_dataset(table, **options).labels.tolist() == classes.split(",")


@pytest.mark.parametrize(
    ("names", "tested"),
    [
        ("train/good validation/good test_public/good test_public/bad test_private", "good bad"),
        ("Training/good PublicTest/good PrivateTest/bad", "good bad"),
        ("train/good test-A/bad test_private test_private_mixed", "bad"),
        ("train test_public/good test_public/bad", "good bad"),
        ("train/good test/crack", "crack"),
        ("train/good test/crack test_good", "crack good"),
        ("train/good test_good test_bad", "good bad"),
        ("train_good test_good test_bad", "good bad"),
        ("train/good test/bad test_old/crack", "bad"),
        ("train/good val/bad test/images", "bad"),
        ("set/train/good set/val/bad set/test", "bad"),
    ],
)
def test_a_detectors_test_split(tmp_path, names, tested):
    root, expected = folders(tmp_path, *names.split()), dict.fromkeys(tested.split(), 2)
    dataset = read_dataset(root, default_label="good")
    assert (counts(dataset), counts(dataset.test)) == ({"good": 2}, expected)
    assert counts(read_dataset(root, split="test", default_label="good")) == expected


@pytest.mark.parametrize(
    "name",
    ["test_good", "good2", "OK (line 2)", "val", "Test", "test_public", "defect_free", "no_bad"],
)
def test_a_class_that_sounds_good_is_asked_about(name):
    labels = np.array(["good", "bad", name])
    with pytest.raises(DataError, match="Which of the classes are good"):
        good_classes(labels)
    assert good_classes(labels, ["good", name]) == ("good", name)
    assert good_classes(labels, ["good"]) == ("good",)
    with pytest.warns(UserWarning, match="as flaws"):
        learned_as_flawed(labels.tolist(), ["good"])


def test_good_parts_inside_another_folder_are_asked_about(tmp_path):
    with pytest.raises(DataError, match="extra/good could be"):
        read_dataset(folders(tmp_path, "good", "extra/good"), default_label="good")
    assert counts(read_dataset(tmp_path, default_label="good", exclude="extra")) == {"good": 2}


def test_flaws_that_only_mention_good_are_flaws():
    labels = np.array(["good", "not_good", "NotOK", "abnormal", "no_screw", "test_bad"])
    assert good_classes(labels) == ("good",)


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("bad/{n}.png", ["mask/{n}.png"]),
        ("set/bad/{n}.png", ["set/masks/{n}_mask.png"]),
        ("bad/{n}.png", ["ground_truth/bad_{n}.png"]),
        ("bad/{n}.png", ["ground_truth/bad/{n}/0.png", "ground_truth/bad/{n}/1.png"]),
        ("bad/{n}.png", ["masks/{n}/0.png", "masks/{n}/1.png"]),
        ("bad/{n}.png", ["bad/{n}_mask.png", "bad/{n}_mask_1.png"]),
        ("bad/{n}/images/{n}.png", ["bad/{n}/masks/x.png", "bad/{n}/masks/y.png"]),
        ("bad/{n}/image.png", ["bad/{n}/mask.png"]),
    ],
)
def test_masks_pair_with_their_images(tmp_path, image, masks):
    good = image.partition("bad")[0] + "good/9.png"
    write_tree(tmp_path, [good, *(image.format(n=n) for n in range(3))])
    for n in range(4):
        for row, mask in enumerate(masks):
            pixels = np.zeros((6, 6), np.uint8)
            pixels[row, n] = 255
            save(tmp_path / mask.format(n=n), pixels)
    dataset = read_dataset(tmp_path)
    assert counts(dataset) == {"bad": 3, "good": 1} and len(dataset.masks) == 3
    for n in range(3):
        marked = dataset.masks[str(tmp_path / image.format(n=n))].picture().pixels[..., 0]
        assert np.argwhere(marked).tolist() == [[row, n] for row in range(len(masks))]
    assert Path(masks[0].format(n=3)).as_posix() in notes(dataset).partition("no image for")[2]
