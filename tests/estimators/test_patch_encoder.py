import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from seeds import generator
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from synthetic import stripes

from patchpool import DataError, OptionError, PatchEncoder

X, Y = stripes()


def plain_features(encoder, image):
    """Steps 1 to 4 in float64, from the public attributes."""
    patches = np.moveaxis(sliding_window_view(image.astype(float), (5, 5), (0, 1)), 2, -1)
    patches = patches.reshape(*patches.shape[:2], -1)
    patches = patches - patches.mean(-1, keepdims=True)
    whitened = patches / np.sqrt(patches.var(-1, keepdims=True) + 10) @ encoder.whitening_
    atoms = encoder.atoms_.reshape(len(encoder.atoms_), -1)
    distances = np.linalg.norm(whitened[:, :, None] - atoms, axis=-1)
    codes = (distances.mean(-1, keepdims=True) - distances).clip(0)
    cells = codes.reshape(4, len(codes) // 4, 4, -1, len(atoms)).max(axis=(1, 3))
    regions = [cells[t:b, left:right].max(axis=(0, 1)) for t, left, b, right in encoder.regions_]
    return np.transpose(regions).ravel()


@settings(max_examples=8)
@given(
    st.sampled_from([8, 12, 72]),
    st.sampled_from([8, 20]),
    st.sampled_from([1, 3]),
    st.sampled_from(["grid", "pyramid", "overcomplete"]),
)
def test_matches_plain_numpy_at_the_images_own_size(height, width, bands, pooling):
    # Atoms come from other images: a distance of zero is the root of mere rounding error.
    images, others = generator(0).integers(0, 256, (2, 3, height, width, bands), np.uint8)
    encoder = PatchEncoder(5, pooling=pooling).fit(others)
    expected = np.array([plain_features(encoder, image) for image in images])
    np.testing.assert_allclose(encoder.transform(images), expected, atol=1e-3 * expected.max())


def test_column_order_and_names():
    encoder = PatchEncoder(3).fit(X)
    assert encoder.regions_[:, :2].tolist() == [[r, c] for r in range(4) for c in range(4)]
    frame = encoder.set_output(transform="pandas").transform(X)
    assert frame.shape == (60, 48) and frame.columns[16 * 2 + 4 + 3] == "atom2_rows1-2_columns3-4"


def test_in_a_pipeline():
    pipeline = make_pipeline(PatchEncoder(8, grid=2, size=16), RidgeClassifier()).fit(X, Y)
    assert pipeline[0].n_features_ == 32 and pipeline.score(*stripes(seed=1)) == 1


def test_symmetry():
    encoder = PatchEncoder(8, symmetry="mirror").fit(X)
    np.testing.assert_allclose(encoder.transform(X[:, :, ::-1]), encoder.transform(X), atol=1e-3)


def test_fit_reads_only_a_sample():
    many = np.broadcast_to(X[0], (10**8, *X.shape[1:]))
    assert PatchEncoder(2).fit(many).atoms_.shape == (2, 5, 5, 3)


def test_refusals(tmp_path):
    with pytest.raises(DataError, match=r"(?s)a\.png.*b\.png"):
        PatchEncoder(2).fit(X).transform([tmp_path / "a.png", *X, tmp_path / "b.png"])
    with pytest.raises(DataError, match="pass size"):
        PatchEncoder(2).fit(X[:, :4, :4])
    with pytest.raises(OptionError, match="pooling"):
        PatchEncoder(2, pooling="learned").fit(X)
