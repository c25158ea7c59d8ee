from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image
from synthetic import SMALL, fit, stripes

from patchpool.datasets import find_images
from patchpool.errors import DataError, OptionError
from patchpool.images import as_images
from patchpool.images.batches import load_all
from patchpool.model.explanation import explain, explain_image
from patchpool.model.storage import load_model
from patchpool.report import pictures, save_explanation
from patchpool.report.breakdown import break_down

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # Such as a missing glyph.


@pytest.fixture(scope="module")
def trained():
    images, labels = stripes()
    return fit(images, labels, **SMALL).model, images


@pytest.mark.parametrize("name", [r"$\broken{$", "划痕", "царапина", "a\nb\udcff"])
def test_class_names_stay_text(trained, name, tmp_path):
    model, images = trained
    model = replace(model, task=replace(model.task, classes=np.array([name, "b", "c"])))
    with matplotlib.rc_context({"text.usetex": True}):
        found = save_explanation(model, as_images(images[1:2]), tmp_path / "why.png", output=0)
    assert found.output == 0
    with Image.open(tmp_path / "why.png") as picture:
        assert (name if name.isprintable() else r"a\nb\udcff") in picture.text["Title"]
        assert "answer is “b”" in picture.text["Description"]


@pytest.mark.parametrize(("bands", "depth"), [(1, 1), (13, 1), (1, 16), (13, 16)])
def test_any_bands_and_depth_are_visible(bands, depth, tmp_path):
    images, labels = stripes(10, 2, (24, 36, bands))
    images = images if depth == 1 else images.astype(np.uint16) * depth + 20_000
    model = fit(images, labels, holdout=0, **SMALL).model
    save_explanation(model, as_images(images[:1]), tmp_path / "why.png")
    with Image.open(tmp_path / "why.png") as picture:
        shown = np.asarray(picture.convert("L"))[140:396, 32:416]
    original = np.asarray(Image.fromarray(images[0].mean(axis=2, dtype="f")).resize((384, 256)))
    assert shown.std() > 30
    assert np.corrcoef(shown.ravel(), original.ravel())[0, 1] > 0.95


def test_a_regressor_is_explained(trained, tmp_path):
    model = fit(trained[1], np.arange(60) % 3 * 1.5, regression=True, **SMALL).model
    found = save_explanation(model, as_images(trained[1][2:3]), tmp_path / "why.png")
    assert found.heat.sum() + found.constant == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("name", ["covariances", "paper", "reduced", "regressor"])
def test_the_pieces_differ_and_add_up_to_the_map(name):
    stored = Path(__file__).parents[1] / "stored" / "version-4" / name
    model = load_model(stored.with_suffix(".safetensors"))
    image = as_images(np.load(stored.with_suffix(".npz"))["images"][:1])
    found = explain(model, pixels := load_all(image, model.pixel_format)[0])
    pieces = break_down(found).pieces
    assert len({each.caption for each in pieces}) == len(pieces) > 1
    heats = [explain(model, pixels, found.output, each.features).heat for each in pieces]
    np.testing.assert_allclose(sum(heats), found.heat, atol=1e-4 * np.abs(found.heat).max())


def test_no_atoms_are_listed_if_none_stands_out():
    model = fit(*(data := stripes(10, 2, (8, 8, 1))), preset="fast", holdout=0).model
    found = explain_image(model, as_images(data[0][:1]))
    assert not break_down(replace(found, contributions=np.ones(len(found.features)))).pieces


def test_evidence_for_is_orange_against_is_blue_and_none_is_grey():
    shown = pictures.overlay(np.full((1, 3, 3), (200, 0, 0), np.uint8), np.array([[2.0, -2, 0]]))
    assert np.sign(shown[0, :, 0].astype(int) - shown[0, :, 2]).tolist() == [1, -1, 0]


def test_bad_requests_lose_nothing(trained, tmp_path):
    model, images = trained
    source, broken = tmp_path / "part.png", tmp_path / "broken.png"
    Image.fromarray(images[0]).save(source)
    before = source.read_bytes()
    broken.write_bytes(before[:60])
    with pytest.raises(OptionError, match="image to be explained"):
        save_explanation(model, find_images(source), source)
    with pytest.raises(DataError, match=r"broken\.png"):
        save_explanation(model, find_images(broken), source)
    with pytest.raises(OptionError, match="one image"):
        save_explanation(model, as_images(images[:2]), source)
    with pytest.raises(OptionError, match="PNG"):
        save_explanation(model, find_images(source), tmp_path / "why.jpg")
    assert source.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [broken, source]
