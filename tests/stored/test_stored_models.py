"""Every model that a release saved must open, whole, and answer as it did then."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from patchpool import load
from patchpool.model.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent
MODELS = sorted(FOLDER.glob("version-*/*.safetensors"))


def test_every_format_version_has_stored_models():
    versions = {path.parent.name for path in MODELS}
    assert versions == {f"version-{number + 1}" for number in range(FORMAT_VERSION)}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_answers_as_it_did(path, tmp_path):
    estimator = load(path)
    with np.load(path.with_suffix(".npz")) as stored:
        answers = dict(stored)
    images = answers.pop("images")
    for method, expected in answers.items():
        found = getattr(estimator, method)(images)
        if expected.dtype.kind == "f":
            assert_allclose(found, expected, rtol=2e-3, atol=1e-4)
        else:
            assert_array_equal(found, expected, strict=True)
    estimator.save(again := tmp_path / "again.safetensors")
    assert load_file(again).keys() == load_file(path).keys()


@pytest.mark.parametrize(("version", "floor"), [(1, 10), (2, 10), (3, 640)])
def test_a_paper_model_keeps_the_floor_that_it_was_trained_with(version, floor):
    (bank,) = load(
        FOLDER / f"version-{version}" / "paper.safetensors"
    ).model_.encoder.extractor.banks
    assert bank.variance_floor == floor
