"""Cells, regions and their 16-bit storage."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator

from patchpool.features.extractor import KINDS, pool
from patchpool.features.geometry import (
    SYMMETRIES,
    cell_spans,
    halve,
    pyramid,
    rectangles,
    shrunk_length,
    transform,
)
from patchpool.features.pooling_kernels import pool_regions
from patchpool.simd import LANES, aligned, padded, unpack


def pack(values):
    """Store float32 values as the kernels do, by pooling each over a single cell."""
    cells = np.zeros((1, 1, padded(len(values))), np.float32)
    cells[0, 0, : len(values)] = values
    out = aligned(cells.shape[1:], np.uint16)
    plan = np.array([[0, 1, KINDS["max"], 0, 0, 1, 1]])
    pool_regions(cells, plan, 1, out)
    return out[0, : len(values)]


def test_packing_keeps_order_zero_and_three_digits():
    values = np.r_[0, np.geomspace(1e-6, 1e7, 5000)].astype(np.float32)
    restored = unpack(pack(values))
    assert restored[0] == 0
    assert (np.diff(restored) >= 0).all()
    assert_allclose(restored, values, rtol=2.5e-4, atol=5e-6)


def test_packing_saturates_and_never_wraps():
    assert (unpack(pack([1e8, 1e20, 3e38])) >= 1e7).all()


def test_packed_values_pass_through_the_kernels_unchanged():
    every = np.arange(pack([3e38])[0] // LANES * LANES, dtype=np.uint16)
    assert_array_equal(pack(unpack(every)), every)
    assert_array_equal(pool(every[None, None], np.array([[0, 1, 0, 0, 0, 1, 1]]))[0], every)


@given(
    grid=st.integers(1, 5),
    planes=st.sampled_from([1, 2, 8]),
    kind=st.sampled_from(["max", "mean"]),
    vectors=st.integers(1, 3),
)
def test_regions_match_numpy(grid, planes, kind, vectors):
    rng = generator(grid)
    cells = rng.uniform(0, 9, (1 + planes, grid * grid, vectors * LANES)).astype(np.float32)
    plan = np.array([[1, planes, KINDS[kind], *box] for box in rectangles(grid)])
    own = cells[1:].reshape(planes, grid, grid, -1)
    expected = np.array([oracles.pool_planes(own, kind, box) for box in rectangles(grid)])
    assert_allclose(pool(cells, plan), expected, rtol=1e-5)
    assert_allclose(pool(cells, plan, limit=3), expected[:, :LANES], rtol=1e-5)
    packed = pack(cells.ravel()).reshape(cells.shape)
    assert_allclose(unpack(pool(packed, plan)), expected, rtol=6e-4, atol=1e-4)


@settings(max_examples=300)
@given(positions=st.integers(1, 80), margin=st.integers(0, 2), grid=st.integers(1, 8))
def test_cells_cover_the_map_and_lie_symmetrically(positions, margin, grid):
    starts, size = cell_spans(positions + 4 - 2 * margin, margin, grid)
    assert len(starts) == grid
    assert set((starts[:, None] + np.arange(size)).ravel()) == set(range(positions))
    assert_array_equal(starts, positions - size - starts[::-1])
    assert (np.diff(starts) >= 0).all()
    assert size < positions / grid + 2


def test_the_papers_cells_and_regions():
    starts, size = cell_spans(32, 0, 4)
    assert (starts.tolist(), size) == ([0, 7, 14, 21], 7)
    assert len(np.unique(rectangles(4), axis=0)) == len(rectangles(4)) == 100
    assert [bottom - top for top, _, bottom, _ in pyramid(4)] == [4] + [2] * 4 + [1] * 16


@given(height=st.integers(1, 20), width=st.integers(1, 20))
def test_halving_averages_and_commutes_with_flips(height, width):
    images = generator(0).random((2, height, width, 3), np.float32)
    halved = halve(images)
    assert halved.shape[1:3] == (shrunk_length(height, 1), shrunk_length(width, 1))
    assert_allclose(halved, oracles.halve(images), rtol=1e-5)
    assert_allclose(halve(images[:, ::-1, ::-1]), halved[:, ::-1, ::-1], rtol=1e-5)


@pytest.mark.parametrize("symmetry", SYMMETRIES)
def test_members_are_the_symmetrys_flips_and_turns(symmetry):
    array = np.arange(9).reshape(1, 3, 3)
    members = [transform(array, member).tolist() for member in range(SYMMETRIES[symmetry])]
    assert sorted(members) == sorted(form.tolist() for form in oracles.forms(array, symmetry))
