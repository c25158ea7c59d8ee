"""A segmenter's pictures and report, and the commands that must refuse one."""

import base64
import html
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from seeds import generator

import patchpool
from patchpool.cli import run
from patchpool.datasets.legend import UNLABELLED
from patchpool.network.layers import Maps
from patchpool.report import overlays, pictures
from patchpool.report.outline_gallery import iou_costs
from patchpool.report.outline_picture import view_outline
from patchpool.segmentation import settings
from patchpool.tasks.regions.metrics import mean_iou, tallies_of

NAMES = ["ground", "<script>x</script>", "$\\frac{划痕$"]
SHADES = np.array([[40, 40, 40], [200, 90, 60], [70, 120, 210]])


def scene(seed, shape=(64, 80)):
    rng = generator(seed)
    cells = rng.permutation(np.arange(np.prod(shape) // 256) % 3).reshape(-1, shape[1] // 16)
    mask = cells.repeat(16, 0).repeat(16, 1).astype(np.uint8)
    return (SHADES[mask] + rng.integers(-30, 30, (*shape, 3))).astype(np.uint8), mask


def write(folder, pairs):
    for at, pair in enumerate(pairs):
        for kind, pixels in zip(("images", "masks"), pair, strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"{at}.png")
    return folder


def cli(*arguments):
    return run([str(each) for each in arguments])


def train(data, *flags):
    """Give the page of a quick model, which is saved beside the `data`."""
    outputs = "-o", data.with_suffix(".safetensors"), "--report", data.with_suffix(".html")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(settings.STEPS, "auto", 50)
        assert not cli("train", data, "--segment", "--threads=1", *outputs, *flags)
    return data.with_suffix(".html").read_text("utf-8")


def section(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def drawn(markup, title):
    found = re.findall(f'base64,([^"]*)" alt="{title}"', markup)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each))), int) for each in found]


def share_of(picture, colour):
    return np.mean(np.abs(picture - colour).max(axis=2) < 60)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("outlines") / "data", map(scene, range(6)))
    train(folder, "--classes", ",".join(NAMES))
    return folder


@pytest.fixture(scope="module")
def path(data):
    return data.with_suffix(".safetensors")


def test_training_reports_on_held_out_images_with_names_as_text(data, path):
    page, expected = data.with_suffix(".html").read_text("utf-8"), patchpool.load(path).expected_
    assert "Held-out images." in page and f"<b>{expected['mean_iou']:.1%}</b>" in page
    assert "<script" not in page and NAMES[1] in html.unescape(section(page, "classes"))
    assert 'id="groups"' not in page


def test_the_worst_image_comes_first_with_its_errors_marked(path):
    images, masks = zip(*map(scene, range(10, 15)), strict=True)
    masks[3][:32], masks[3][32:48] = 1, UNLABELLED
    masks[0][:] = UNLABELLED
    results = patchpool.evaluate(patchpool.load(path), images, masks, groups=[*"aabbc"])
    page = results.html()
    assert html.escape(page) in results._repr_html_()
    assert "Mean IoU" in section(page, "groups") and "no label" in section(page, "worst")
    worst, *others = drawn(page, "Errors")
    assert len(others) == 3  # An image with no labels is neither bad nor typical.
    for colour, number in ((pictures.AGAINST, 0), (pictures.FOR, 2)):
        wrong = np.count_nonzero(scene(13)[1][:32] == number) / masks[3].size
        assert share_of(worst, colour) == pytest.approx(wrong, abs=0.05)
        assert max(share_of(each, colour) for each in others) < 0.05


@pytest.mark.slow
def test_a_large_image_also_shows_its_errors_in_full_detail(path, tmp_path):
    image, mask = scene(20, (32, 1200))
    mask[:, 900:1000] = (mask[:, 900:1000] + 1) % 3
    assert not cli(
        "report", path, write(tmp_path / "a", [(image, mask)]), "-o", tmp_path / "a.html"
    )
    assert "from x = 800 and y = 0" in (page := (tmp_path / "a.html").read_text("utf-8"))
    assert len(drawn(page, "Truth")) == 2


@pytest.mark.slow
def test_training_reports_on_blocks_of_one_deep_image_and_on_a_test_set(data, tmp_path):
    image, mask = scene(30, (160, 160))
    mask[np.arange(160) % 8 > 1] = UNLABELLED
    page = train(write(tmp_path / "one", [(image[..., 0].astype(np.uint16) * 16, mask)]))
    assert "Held-out blocks." in page and "Block " in section(page, "worst")
    assert np.ptp(drawn(page, "Image")[0]) > 200
    page = train(write(tmp_path / "two", map(scene, (31, 32))), "--test", data)
    assert "6 images that the model measured here did not learn from" in page


def test_the_panels_show_the_classes_and_one_class_probability(path):
    model, (image, _) = patchpool.load(path), scene(40)
    chances, colours = model.predict_proba([image])[0], model.model_.task.legend.colours
    lines, classes, doubt = view_outline(model.model_, image, Maps()).panels
    only, _, probability = view_outline(model.model_, image, Maps(), 2).panels
    centres = np.s_[3::7, 3::7]  # Each pixel is shown as 7×7.
    assert np.abs(pictures.shaded(chances[..., 2], 1) - probability[centres].astype(int)).max() < 4
    assert np.abs(pictures.shaded(1 - chances.max(2), 0.5) - doubt[centres].astype(int)).max() < 4
    tints = np.sign(np.diff(classes[centres][..., ::2].astype(int)))[..., 0]
    assert (tints == np.sign(np.diff(colours[:, ::2].astype(int)))[chances.argmax(2), 0]).all()
    for panel, outlined in ((lines, [False, True, True]), (only, [False, False, True])):
        assert [(panel == colour).all(axis=2).any() for colour in colours] == outlined


@pytest.mark.slow
def test_explain_draws_each_image_and_names_those_that_it_cannot(path, tmp_path, capsys):
    images = write(tmp_path, [scene(50), scene(51), scene(52)]) / "images"
    (images / "1.png").write_bytes((images / "1.png").read_bytes()[:99])
    assert cli("explain", path, images, "-o", tmp_path / "why", "--json", "--class", NAMES[2]) == 1
    out, err = capsys.readouterr()
    assert "1.png" in err and {each.name for each in (tmp_path / "why").iterdir()} == {
        "0.png",
        "2.png",
    }
    for row in map(json.loads, out.splitlines()):
        with Image.open(row["picture"]) as picture:
            assert f"{NAMES[1]}: {row['shares'][NAMES[1]]:.1%}" in picture.info["Description"]


@pytest.mark.parametrize(
    "command",
    [
        "threshold {model} -o {out}.safetensors",
        "threshold {model} {data} --recall 0.9",
        "adapt {model} {data}/images -o {out}.safetensors",
        "predict {model} {data}/images --sort {out}",
        "predict {model} {data}/images --min-confidence 0.5",
    ],
)
def test_other_commands_refuse_a_segmenter(data, path, tmp_path, capsys, command):
    assert cli(
        *(each.format(model=path, data=data, out=tmp_path / "a") for each in command.split())
    )
    assert "segmenter" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_export_says_what_the_graph_leaves_out(path, tmp_path, capsys):
    assert not cli("export", path, "-o", tmp_path / "m.onnx")
    assert "--min-area and --split-touching are not in it" in capsys.readouterr().err


def test_a_name_cannot_reverse_the_figures_after_it():
    assert pictures.shortened("a\u202eb") == "a\\u202eb"


@given(st.integers(0, 999), *[st.integers(1, 90)] * 4)
def test_a_stroke_of_one_pixel_shows_at_any_size(seed, height, width, rows, columns):
    strokes = np.full((height, width), UNLABELLED, np.uint8)
    strokes[y := generator(seed).integers(height), x := generator(seed + 1).integers(width)] = 4
    shown = np.argwhere(overlays.resized_map(strokes, (rows, columns)) == 4)
    gaps = np.abs((shown + 0.5) / (rows, columns) - ((y + 0.5) / height, (x + 0.5) / width))
    assert len(shown) and (gaps <= (1 / min(rows, height), 1 / min(columns, width))).all()


@given(st.integers(0, 999), st.integers(1, 5), st.integers(2, 6))
def test_the_images_costs_add_up_to_what_the_mean_iou_lacks(seed, images, classes):
    confusions = generator(seed).integers(0, 3, (images, classes, classes)) ** 4
    confusions[:, 0, 0] += 1
    tallies = np.array([tallies_of(np.pad(each, (0, 1))) for each in confusions])
    assert iou_costs(tallies).sum() == pytest.approx(1 - mean_iou(tallies.sum(axis=0)))
