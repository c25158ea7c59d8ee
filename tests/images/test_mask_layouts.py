"""Finding each image's mask, in folders, archives, tables and arrays."""

import pickle

import numpy as np
import pytest
from image_files import noise, save, zip_tree

from patchpool import read_dataset
from patchpool.errors import DataError, OptionError

NUMBERS = (1, 2, 3)


def write(root, images=(), masks=(), numbers=NUMBERS):
    """Write files whose width tells their number."""
    for number in numbers:
        for name in images:
            save(root / name.format(number), noise(12, 12 + number, 3, seed=number))
        for at, name in enumerate(masks):
            mask = np.zeros((12, 12 + number), np.uint8)
            mask[at] = 255
            save(root / name.format(number), mask)
    return root


def check(dataset, numbers=NUMBERS):
    assert dataset.labels.dtype == object and dataset.labels.shape == (len(numbers),)
    masks = [mask.picture().pixels for mask in pickle.loads(pickle.dumps(dataset.labels))]
    assert all(len(np.unique(mask)) == 2 for mask in masks)
    for found in (masks, dataset.images):
        assert [each.shape[1] - 12 for each in found] == list(numbers)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("images/{}.png", "labels/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("{}_training.png", "{}_manual1.png"),
        ("images/{}_training.tif", "1st_manual/{}_manual1.gif"),
        ("images/{}_image.png", "annotations/{}_annotation.png"),
        ("Images/im{}.ppm", "Labels/im{}.ah.ppm"),
        ("image_{}.png", "mask_{}.png"),
        ("Segmentation set/Tile {}/images/a.jpg", "Segmentation set/Tile {}/masks/a.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("photos/{}.jpg", "predicted/{}.png"),
        ("images/site{}/a.jpg", "out/site{}/a.png"),
        ("images/{}.tif", "masks/{}.tif.png"),
    ],
)
def test_masks_pair_with_their_images(tmp_path, image, mask):
    root = write(tmp_path / "set", [image], [mask])
    check(read_dataset(root, segment=True))
    check(read_dataset(zip_tree(root, tmp_path / "set.zip"), segment=True))


@pytest.mark.parametrize("form", ["{split}/{kind}", "{kind}/{split}", "{split}_{kind}"])
def test_splits_lie_above_or_below(tmp_path, form):
    for split, numbers in (("train", NUMBERS), ("test", (1, 4))):
        images, masks = (form.format(split=split, kind=kind) for kind in ("images", "masks"))
        write(tmp_path, [images + "/{}.png"], [masks + "/{}.png"], numbers)
    dataset = read_dataset(tmp_path, segment=True, group_from=r"(\d)")
    check(dataset.take(np.array([2, 0])), (3, 1))
    check(dataset.test, (1, 4))
    check(read_dataset(tmp_path, segment=True, split="test"), (1, 4))
    assert dataset.groups.tolist() == ["1", "2", "3"] and "test" in dataset.test.labels[0].name


def test_files_without_a_partner_are_counted(tmp_path):
    write(tmp_path, ["images/{}.png"], numbers=(1, 2, 3, 4))
    write(tmp_path, masks=["masks/{}.png"], numbers=(1, 2, 3, 5, 6))
    dataset = read_dataset(tmp_path, segment=True)
    check(dataset)
    assert "Ignored 1 image with no mask: images/4.png." in dataset.notes
    assert "Ignored 2 masks with no image: masks/5.png, masks/6.png." in dataset.notes
    check(read_dataset(tmp_path / "masks", images=tmp_path / "images", segment=True))


@pytest.mark.parametrize("form", ["{site}/{kind}/{{}}.png", "{kind}/{site}/{{}}.png"])
def test_a_mask_is_not_given_to_another_folders_image(tmp_path, form):
    images = [form.format(site=site, kind="images") for site in ("north", "east")]
    masks = [form.format(site=site, kind="masks") for site in ("north", "west")]
    check(read_dataset(write(tmp_path, images, masks), segment=True))


def test_the_objects_in_an_images_own_folder_are_joined(tmp_path):
    write(tmp_path, ["n{0}/images/n{0}.png"], ["n{0}/masks/a{0}.png", "n{0}/masks/b{0}.png"])
    dataset = read_dataset(tmp_path, segment=True)
    check(dataset)
    assert dataset.labels[0].picture().pixels[:, 0, 0].tolist() == [255] * 2 + [0] * 10
    for odd, message in [(np.zeros((5, 5)), "its size"), (np.eye(12, 13) + 1, "it has several")]:
        save(tmp_path / "n1/masks/b1.png", odd.astype(np.uint8))
        with pytest.raises(DataError, match=f"b1.png: {message}"):
            dataset.labels[0].picture()


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (["a/{}.png", "b/{}.png"], [], "no masks"),
        (["images/a{}.png"], ["masks/b{}.png"], "no mask .* is named as an image"),
        (["images/{}.png"], ["masks/{}.png", "labels/{}.png"], "several masks.*'masks'"),
        (["{}.png"], ["{}_mask.png", "{}_gt.png"], r"several masks.*'\*_mask.png'"),
        (["images/{}_a.tif"], ["mask/{}_a_mask.gif", "1st_manual/{}_manual1.gif"], "several masks"),
        (["images/a/{}.png", "images/b/{}.png"], ["masks/{}.png"], "could belong to"),
        (["images/{}.png"], ["masks/{}/car.png", "masks/{}/road.png"], "a mask for each class"),
    ],
)
def test_doubtful_layouts_are_refused(tmp_path, images, masks, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write(tmp_path, images, masks), segment=True)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("image,mask\n", "a/{0}.png,b/{0}.png", {}),
        ("mask_path;img_path\n", "b\\{0}.png;a\\{0}.png", {}),
        ("image,label,first,second\n", "a/{0}.png,cat,x.png,b/{0}.png", {"label_column": "second"}),
        ("", "a/{0}.png b/{0}.png", {"path_column": "1"}),
        ("image,mask\n", "a/{0}.png,{0}.png", {}),
    ],
)
def test_a_table_lists_masks(tmp_path, header, row, options):
    root = write(tmp_path / "set", ["a/{}.png"], ["b/{}.png"])
    (table := root / "pairs.csv").write_text(header + "\n".join(map(row.format, NUMBERS)))
    for path in (table, root, zip_tree(root, tmp_path / "set.zip")):
        check(read_dataset(path, segment=True, **options))
    with pytest.raises(DataError, match=r"names of image files.*`segment=True`"):
        read_dataset(table, **options)


@pytest.mark.parametrize(
    ("listed", "corrected"), [("b.1/{}.bmp", "b.1/{}.png"), ("a/{}.bmp", "a/{}_mask.png")]
)
def test_a_table_still_finds_a_mask_that_was_corrected(tmp_path, listed, corrected):
    root = write(write(tmp_path, ["a/{}.png"], [listed], (1, 3)), ["a/{}.png"], [corrected], (2,))
    rows = (f"a/{number}.png,{listed.format(number)}" for number in NUMBERS)
    (table := root / "pairs.csv").write_text("\n".join(["image,mask", *rows]))
    for path in (table, root):
        check(read_dataset(path, segment=True))


def test_a_table_of_masks_has_groups_splits_and_gaps(tmp_path):
    root = write(tmp_path / "set", ["images/{}.png"], ["masks/{}.png"], (1, 2, 3, 4))
    rows = "image,mask,group,split\n1.png,1.png,a,train\n2.png,2.png,b,train\n3.png,3.png,c,test\n"
    (table := root / "pairs.csv").write_text(rows + "4.png,,c,train\n")
    for path in (table, root):
        dataset = read_dataset(path, segment=True)
        check(dataset, (1, 2))
        check(dataset.test, (3,))
        assert dataset.groups.tolist() == ["a", "b"]
        assert "Left out 1 row with no mask: 4.png." in dataset.notes
    table.write_text(rows + "1.png,4.png,a,train\n")
    with pytest.raises(DataError, match="several masks"):
        read_dataset(table, segment=True)


def test_an_npz_holds_masks(tmp_path):
    masks = noise(3, 8, 9) % 3
    np.savez(path := tmp_path / "set.npz", images=noise(3, 8, 9, 3), masks=masks)
    dataset = read_dataset(path, segment=True)
    assert np.array_equal([mask.picture().pixels[..., 0] for mask in dataset.labels], masks)
    assert dataset.labels[1].name.endswith("set.npz/masks/mask 1")
    with pytest.raises(DataError, match="`segment=True`"):
        read_dataset(path)


def test_masks_with_no_classes_need_segment(tmp_path):
    with pytest.raises(DataError, match=r"it has masks.*`segment=True`"):
        read_dataset(write(tmp_path, ["images/{}.png"], ["masks/{}.png"]))
    with pytest.raises(OptionError, match="`regression` does not apply"):
        read_dataset(tmp_path, segment=True, regression=True)
