"""Understanding masks in every form, and writing classes back in the same."""

import io
import json
import pickle

import numpy as np
import pytest
from image_files import noise, scene
from PIL import Image
from scipy.ndimage import gaussian_filter
from seeds import generator

from patchpool.datasets.legend import UNLABELLED, Legend, as_masks, survey_masks
from patchpool.datasets.legend.names import SavedNames
from patchpool.errors import DataError, OptionError
from patchpool.images.entries import BytesEntry
from patchpool.shards import open_executor

COLOURS = np.array([(0, 0, 0), (0, 176, 0), (128, 0, 128), (255, 0, 0)], np.uint8)


def class_maps(classes, seed=0, count=3, shape=(48, 56)):
    fields = gaussian_filter(generator(seed).normal(size=(count, classes, *shape)), (0, 0, 5, 5))
    maps = fields.argmax(axis=1).astype(np.uint8)
    maps[0, :9, : 9 * classes] = np.repeat(np.arange(classes), 9)  # Each class occurs.
    return maps


def stored(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(content := io.BytesIO(), format, **options)
    return BytesEntry(f"mask.{format.lower()}", content.getvalue())


def indexed(places, palette=COLOURS):
    image = Image.fromarray(places)
    image.putpalette(np.resize(palette, (256, 3)).tobytes())
    return image


def surveyed(masks, classes=None, unlabelled=None):
    with open_executor(threads=1) as executor:
        return survey_masks(masks, classes=classes, unlabelled=unlabelled, executor=executor)


def read_all(masks, **options):
    found = surveyed(masks, **options)
    assert found.failures == {}
    maps = np.array([found.legend.read(entry, None) for entry in as_masks(masks)])
    counts = [np.bincount(each.ravel(), minlength=256) for each in maps]
    assert np.array_equal(found.counts, np.array(counts)[:, : len(found.legend.names)])
    assert (found.sizes == maps.shape[1:]).all()
    return found.legend, maps


def voided(values, classes, blank):
    values = np.array(values)
    values[classes == UNLABELLED] = blank
    return values


def shuffled_palette(classes):
    order = generator(int(classes.sum())).permutation(4).astype(np.uint8)
    return stored(indexed(order[classes], COLOURS[order.argsort()]))


# Each form's number of classes, whether it can leave pixels unlabelled, and its writer.
FORMS = {
    "numbers": (4, True, stored),
    "numbers as RGB": (4, True, lambda c: stored(np.dstack([c] * 3))),
    "numbers as GIF": (4, True, lambda c: stored(c, "GIF")),
    "tens": (4, True, lambda c: stored(voided(c * 10 + 10, c, 255))),
    "16 bits": (4, True, lambda c: stored(voided(c * np.uint16(300), c, 65535))),
    "16-bit TIFF": (4, True, lambda c: stored(c.astype(np.uint16), "TIFF")),
    "0 and 255": (2, False, lambda c: stored(c * 255)),
    "0 and 255 as GIF": (2, False, lambda c: stored(c * 255, "GIF")),
    "1 bit": (2, False, lambda c: stored(c > 0)),
    "three shades": (3, False, lambda c: stored(np.uint8([0, 128, 255])[c])),
    "palette": (4, True, lambda c: stored(indexed(c))),
    "palette TIFF": (4, True, lambda c: stored(indexed(c), "TIFF")),
    "palette BMP": (4, True, lambda c: stored(indexed(c), "BMP")),
    "palette in memory": (4, True, indexed),
    "a palette for each file": (4, False, shuffled_palette),
    "colours": (4, False, lambda c: stored(COLOURS[c])),
    "overlay": (4, True, lambda c: stored(np.dstack([COLOURS[c % 4], np.uint8(c < 4) * 99]))),
    "bool": (2, False, lambda c: c > 0),
    "int64": (4, True, lambda c: voided(c.astype(int), c, -1)),
    "floats": (4, True, lambda c: voided(c.astype(np.float32), c, np.nan)),
    "RGB of int64": (4, False, lambda c: COLOURS[c].astype(int)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", FORMS)
def test_a_class_map_in_any_form_reads_back_the_same_and_is_written_so(form, seed):
    classes, has_gaps, write = FORMS[form]
    maps = class_maps(classes, seed)
    maps[2] = 0
    if has_gaps:
        maps[1:, 20:30, 5:25] = UNLABELLED
    legend, found = read_all([write(each) for each in maps])
    assert np.array_equal(found, maps)
    assert Legend.load(json.loads(json.dumps(legend.record()))) == legend
    assert pickle.loads(pickle.dumps(legend)) == legend
    assert len(np.unique(legend.colours, axis=0)) == classes

    again, found = read_all([stored(legend.picture(each)) for each in maps])
    assert again.values == legend.values and np.array_equal(found, maps)
    maps[0, 30:, 30:] = UNLABELLED
    for each in maps:
        for written in (stored(legend.picture(each)), as_masks([legend.as_values(each)])[0]):
            assert np.array_equal(legend.read(written, each.shape), each)


def test_pictures_keep_the_values_or_colours_of_training():
    maps = class_maps(2)
    for masks, mode in [(maps * 255, "L"), (maps + 3, "P"), (COLOURS[maps], "RGB")]:
        picture = surveyed(masks).legend.picture(maps[0])
        assert picture.mode == mode and np.array_equal(picture, masks[0])
    assert surveyed(maps * 255).legend.names == ("background", "foreground")
    assert surveyed(maps > 0).legend.values == (0, 1)
    assert np.array_equal(surveyed([indexed(maps[0])]).legend.colours, COLOURS[:2])


def smoothed(pixels):
    large = Image.fromarray(pixels).resize((168, 144), Image.Resampling.NEAREST)
    return np.asarray(large.resize((56, 48), Image.Resampling.BILINEAR))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("coloured", [False, True])
@pytest.mark.parametrize("damage", ["JPEG", "JPEG saved as PNG", "antialiased", "specks"])
def test_blurred_edges_and_specks_make_no_classes(damage, coloured, seed):
    maps = class_maps(4 if coloured else 2, seed, count=6)
    if coloured and "JPEG" in damage:  # JPEG blurs colour over 16 pixels.
        maps = maps[:3].repeat(5, axis=1).repeat(5, axis=2)
    masks = COLOURS[maps] if coloured else maps * 255
    if damage == "specks":
        masks[:, 20, 20:23] = noise(*masks[:, 20, 20:23].shape, seed=seed)
    elif damage == "antialiased":
        masks = [smoothed(mask) for mask in masks]
    else:
        masks = [stored(mask, "JPEG", quality=85) for mask in masks]
        masks = masks if damage == "JPEG" else [stored(m.picture().pixels.squeeze()) for m in masks]
    legend, found = read_all(masks)
    assert len(legend.values) == 4 if coloured else legend.values == (0, 255)
    # JPEG leaves black a little grey or tinted, which may change the order of the others.
    order = np.abs(legend.colours[:, None].astype(int) - COLOURS).sum(2).argmin(1)
    labelled = found != UNLABELLED
    named = order[found[labelled]] if coloured else found[labelled]
    assert labelled.mean() > 0.8 and (named == maps[labelled]).mean() > 0.99


def test_thin_lines_are_classes():
    maps = class_maps(2)
    maps[:, 24] = 2
    for masks in (maps, COLOURS[maps], np.uint8([0, 255, 100])[maps]):
        assert len(read_all(masks)[0].names) == 3
    lines = np.uint8(maps == 2)
    assert np.array_equal(read_all([stored(m * 255, "JPEG") for m in lines])[1], lines)


def test_classes_and_unlabelled_are_given_by_number_or_colour():
    maps = class_maps(3)
    legend, found = read_all(maps, classes=["cell", "wall"], unlabelled=0)
    assert legend.names == ("cell", "wall") and np.array_equal(found, maps - np.uint8(1))
    for masks in (COLOURS[maps], [indexed(each) for each in maps]):
        legend, found = read_all(masks, classes=["#800080=b", "#00B000=a"], unlabelled="#000000")
        assert legend.names == ("a", "b") and np.array_equal(found, maps - np.uint8(1))
    assert surveyed(maps, ["2=c"]).legend.names == ("0", "1", "c")
    assert surveyed(np.uint8([0, 1, 255])[maps], ["255=c"]).legend.values == (0, 1, 255)
    notes = surveyed([np.array([[0, 1, 1, 1, 255]])], ["a", "b"]).notes
    assert "a (0) 25.0%, b (1) 75.0%" in notes[0] and "20.0% of the pixels are unl" in notes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["a", "b"]}, "2 names.*3 values: 0, 1, 2"),
        ({"classes": ["7=a"]}, "'7=a'.*0, 1, 2"),
        ({"classes": ["a", "1=b", "c"]}, "all names"),
        ({"classes": ["a", "a", "c"]}, "several values"),
        ({"classes": ["1=a", "1=b"]}, "twice"),
        ({"unlabelled": "black"}, "a number"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(OptionError, match=message):
        surveyed(class_maps(3), **options)


def numbered(count):
    cells = np.arange(1, 401, dtype=np.uint16).reshape(20, 20)
    return np.kron(cells * (cells <= count), np.pad(np.ones((3, 3), np.uint16), 1))


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([numbered(count) for count in (4, 9, 6)], "number objects.*mask 1"),
        ([numbered(40)], "number objects"),
        ([numbered(400)], "number objects"),
        ([np.tile(numbered(300), (2, 2))], "at most 255 classes"),
        (np.zeros((2, 9, 9)), "at least two classes"),
        (np.full((2, 9, 9), -1), "no pixel"),
        ([scene(60, 80)], "mask 0.*photograph"),
        ([scene(400, 400)], "photograph"),
        ([scene(60, 80)[..., 0]], "photograph"),
        ([np.pad(scene(60, 80), [(40,), (40,), (0,)])], "photograph"),
        ([stored(class_maps(2)[0], "JPEG")], "save class numbers as PNG"),
        (np.full((2, 9, 9), 0.5), "fractions"),
        (np.zeros((2, 9, 9, 5)), "5 bands"),
        ([0, 1, 1], "a number for each image"),
        (np.zeros((9, 9)), "2D array"),
        ([], "no masks"),
    ],
)
def test_what_is_no_set_of_masks_is_refused(masks, message):
    with pytest.raises(DataError, match=message):
        surveyed(masks)


def test_a_mask_that_cannot_be_used_is_named():
    maps = class_maps(2)
    found = surveyed([stored(maps[0]), BytesEntry("cut.png", stored(maps[1]).data[:60])])
    assert found.failures[1].startswith("cut.png: ") and not found.counts[1].any()
    with pytest.raises(DataError, match=r"mask.png: it is 56×48 pixels, but its image is 48×56"):
        found.legend.read(stored(maps[0]), (56, 48))
    three = class_maps(3)[0]
    for training, mask, value in [
        (maps, three, "2"),
        (maps, maps[0] * 255, "255"),
        (maps * 255, three, "1, 2"),
        (COLOURS[maps], COLOURS[three], "#800080"),
    ]:
        with pytest.raises(DataError, match=f"mask.png: it holds {value}, but the classes"):
            surveyed(training).legend.read(stored(mask), None)


@pytest.mark.parametrize(
    "change",
    [
        *({"names": names} for names in (["a"], ["a", "a"], None)),
        *({"values": values} for values in ([0, 0], [0, -1], [0, [1, 2, 3]], [0, 2**16])),
        *({"form": form} for form in ("colours", "other")),
        {"unlabelled": [1]},
        {"palette": [[0, 0, 0], [0, 0, 256]]},
    ],
)
def test_a_damaged_record_is_refused(change):
    with pytest.raises(ValueError, match="legend"):
        Legend.load(surveyed(class_maps(2)).legend.record() | change)


@pytest.mark.parametrize(
    ("values", "names"), [([1, 3, 255], ("soil", "weed")), ([1, 3, 4], ("1", "3", "4"))]
)
def test_saved_names_apply_only_if_they_cover_the_masks(values, names):
    masks = np.tile(np.repeat(np.uint8(values), 8), (2, 24, 1))
    with open_executor(threads=1) as executor:
        saved = SavedNames(["1=soil", "2=crop", "3=weed"])
        assert survey_masks(masks, classes=saved, executor=executor).legend.names == names
