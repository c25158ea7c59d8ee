import numpy as np
import oracles
import pytest
from engine import CODES, assert_close, extract
from numpy.testing import assert_array_equal
from seeds import generator
from synthetic import stripes

from patchpool.features.bank import TriangleBank
from patchpool.features.extractor import Extractor
from patchpool.features.geometry import SYMMETRIES
from patchpool.training.atoms.dictionary import learn_bank, sample_patches

IMAGES = stripes(4, shape=(21, 21, 3))[0].astype(np.float32)


def learn(patches, orbits=4, **settings):
    return learn_bank(patches, orbits, generator(0), **settings)


@pytest.fixture(scope="module")
def patches():
    return sample_patches(IMAGES, 9000, 0, generator(0))


def test_patches_are_windows_of_the_images():
    numbered = np.arange(2 * 9 * 8 * 3, dtype=np.float32).reshape(2, 9, 8, 3)
    patches = sample_patches(numbered, 500, 0, generator(0))
    corners = patches[:, :1, :1, :1]
    assert (patches - corners == numbered[0, :5, :5]).all()
    assert len(np.unique(corners)) == 2 * 5 * 4


def test_the_papers_atoms_are_centroids_of_whitened_patches(patches):
    patches = patches[:1000]
    bank = learn(patches, code=TriangleBank, rounds=400)
    rows = oracles.patches(bank, patches)[:, 0, 0]
    values, vectors = np.linalg.eigh(np.cov(rows.T, bias=True))
    assert_close(bank.whitening, vectors / np.sqrt(values + 0.1) @ vectors.T, 1e-3)
    points, atoms = rows @ bank.whitening, bank.atoms.reshape(4, -1)
    nearest = np.linalg.norm(points[:, None] - atoms, axis=2).argmin(axis=1)
    assert_close(atoms, np.array([points[nearest == k].mean(axis=0) for k in range(4)]), 0.02)


@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize("code", CODES)
def test_a_learned_bank_is_the_same_on_any_threads_and_ignores_its_symmetry(
    patches, code, symmetry
):
    one, three = (learn(patches, code=code, symmetry=symmetry, rounds=2, threads=n) for n in (1, 3))
    assert_array_equal(one.atoms, three.atoms)
    extractor = Extractor((one,), 4, ("max", "mean"))
    plain = extract(extractor, IMAGES)
    assert plain.std() > 0.01
    for form in oracles.forms(IMAGES, symmetry):
        assert_close(extract(extractor, form), plain, 1e-3)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("normalised", [True, False])
def test_flat_and_scarce_patches_give_finite_features(code, normalised):
    flat = np.full((3, 5, 5, 3), 7, np.float32)
    bank = learn(flat, 8, code=code, normalised=normalised)
    assert np.isfinite(extract(Extractor((bank,)), IMAGES)).all()
