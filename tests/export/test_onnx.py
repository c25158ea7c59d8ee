import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import oracles
import pytest
from engine import CODES, regressor_of, second_order, with_encoder, with_prototypes
from hypothesis import given, settings
from hypothesis import strategies as st
from opencv_runs import run_in_opencv
from PIL import Image
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool import DataError, PatchPoolError
from patchpool.batchnorm import BatchNorm
from patchpool.export import export_onnx
from patchpool.export.frames import Frames
from patchpool.export.network import _chunk_limit, build_network
from patchpool.export.stack import stacked
from patchpool.features.bank import ThresholdBank
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import SYMMETRIES, rectangles
from patchpool.features.pooling_kernels import COVARIANCE
from patchpool.images import PixelFormat, as_images
from patchpool.model.prediction import predict
from patchpool.shards import open_executor
from patchpool.stats.thresholds import Threshold
from patchpool.training.atoms.dictionary import learn_bank, sample_patches

DOCS = Path(__file__).parents[2] / "docs"


def session_of(model, optimized_model_filepath=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = optimized_model_filepath
    return onnxruntime.InferenceSession(
        build_network(model, Frames(model.pixel_format, None, False), False).SerializeToString(),
        options,
    )


def run(model, pixels):
    return session_of(model).run(None, {"pixels": pixels})


def opencv_values(model, frame):
    plain = build_network(model, Frames(model.pixel_format, frame.shape[:2], False), False)
    return run_in_opencv(plain, frame)[0][0]


def predicted(model, images):
    with open_executor(threads=1) as executor:
        return predict(model, as_images(images), executor)


def assert_agrees(model, pixels):
    expected = predicted(model, pixels)
    assert not expected.failures
    probabilities, decisions, unfamiliar = run(model, pixels)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-3)
    np.testing.assert_array_equal(decisions, expected.decisions)
    np.testing.assert_array_equal(unfamiliar, expected.unfamiliar)
    return expected


def feature_model(pixels, extractor, rng, count=40):
    """A regressor whose outputs are some random features."""
    boxes = rectangles(extractor.grid)
    sources = rng.integers(len(extractor.sources.kind), size=count)
    features = Features(sources, boxes[rng.integers(len(boxes), size=count)])
    _, height, width, bands = pixels.shape
    pixel_format = PixelFormat(height, width, bands, pixels.dtype.name, (0,) * bands, (1,) * bands)
    head = np.eye(count, dtype=np.float32), np.zeros(count, np.float32)
    return regressor_of(pixel_format, extractor, features, BatchNorm(count), *head)


def bank_for(pixels, rng, orbits=3, *, level=0, margin=2, **settings):
    patches = sample_patches(oracles.at_level(pixels.astype(np.float32), level), 300, margin, rng)
    return learn_bank(patches, orbits, rng, level=level, margin=margin, rounds=1, **settings)


def assert_same_features(model, pixels):
    expected = model.head.scores(model.encoder(pixels))
    np.testing.assert_allclose(run(model, pixels)[0], expected, atol=1e-3, rtol=1e-4)
    np.testing.assert_allclose(opencv_values(model, pixels[-1]), expected[-1], atol=1e-3, rtol=1e-4)


@pytest.fixture(scope="module")
def model():
    return fit(*stripes(), **SMALL).model


BANKS = st.fixed_dictionaries(
    {
        "code": st.sampled_from(CODES),
        "normalised": st.booleans(),
        "symmetry": st.sampled_from(list(SYMMETRIES)),
        "level": st.integers(0, 2),
        "margin": st.integers(0, 3),
    }
)


@given(
    banks=st.lists(BANKS, min_size=1, max_size=3),
    shape=st.tuples(st.integers(20, 39), st.integers(20, 39), st.sampled_from([1, 3, 5])),
    grid=st.integers(1, 8),
    kinds=st.sampled_from([("max",), ("mean",), ("max", "mean"), ("mean", "max")]),
)
def test_any_extractor_gives_the_same_features(banks, shape, grid, kinds):
    rng = generator(0)
    # Atoms come from other images: a distance of zero is the root of mere rounding error.
    pixels, others = np.split(rng.integers(0, 256, (60, *shape), np.uint8), [3])
    extractor = Extractor(tuple(bank_for(others, rng, **bank) for bank in banks), grid, kinds)
    assert_same_features(feature_model(pixels, extractor, rng), pixels)


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(12, 39), st.integers(12, 39), st.sampled_from([1, 3])),
    symmetry=st.sampled_from(list(SYMMETRIES)),
    grid=st.integers(1, 6),
    block=st.sampled_from([1, 2, 4]),
    entries=st.sampled_from([2, 90]),
)
def test_covariances_and_prototypes_give_the_same_scores(shape, symmetry, grid, block, entries):
    rng = generator(0)
    pixels = rng.integers(0, 256, (20, *shape), np.uint8)
    extractor = second_order(rng, pixels.astype(np.float32), symmetry, grid, (block, 2), entries)
    pixels[0] = 200
    model = feature_model(pixels, extractor, rng, count=200)
    pooled = model.encoder(pixels)
    # The flat image's entries are exactly 1, and the kernels round them more than the graph does.
    pooled[0, extractor.sources.kind[model.encoder.features.sources] == COVARIANCE] = 1
    np.testing.assert_allclose(run(model, pixels)[0], pooled, atol=3e-3, rtol=1e-4)
    model = with_prototypes(model, pixels, rng)
    expected = model.head.scores(pooled)
    np.testing.assert_allclose(run(model, pixels)[0], expected, atol=0.02 * expected.std())
    found = opencv_values(model, pixels[-1])
    np.testing.assert_allclose(found, expected[-1], atol=0.02 * expected.std())
    assert model.head.prototype_scores(pooled).std() > 1


def test_banks_that_share_a_convolution_keep_their_own_normalising():
    rng = generator(0)
    pixels = rng.integers(0, 40, (3, 23, 30, 3), np.uint8)
    first, raw, last = (
        bank_for(pixels, rng, code=ThresholdBank, normalised=each, symmetry="mirror")
        for each in (True, False, True)
    )
    banks = first, raw, replace(last, variance_floor=640.0)
    assert len(stacked(banks)) == 1
    assert_same_features(feature_model(pixels, Extractor(banks, 4, ("max", "mean")), rng), pixels)


def test_onnx_runtime_keeps_full_maps_in_its_blocked_layout(tmp_path):
    """Most of the graph's speed comes from that, and one unknown shape would lose it."""
    rng = generator(0)
    pixels = rng.integers(0, 256, (20, 70, 85, 3), np.uint8)  # Cells overlap on both sides.
    extractor = second_order(rng, pixels.astype(np.float32), "right-angles", 4, (4, 2))
    model = feature_model(pixels, extractor, rng, count=200)
    assert_same_features(model, pixels[:2])
    session_of(model, optimized_model_filepath=str(tmp_path / "optimised.onnx"))
    (loop,) = (n for n in onnx.load(tmp_path / "optimised.onnx").graph.node if n.op_type == "Loop")
    nodes = loop.attribute[0].g.node
    if not any("nchwc" in node.domain for node in nodes):
        pytest.skip("ONNX Runtime has no blocked layout on this processor")
    assert {node.domain for node in nodes if node.op_type == "MaxPool"} == {"com.microsoft.nchwc"}
    assert "ReorderInput" not in {node.op_type for node in nodes}


def test_many_bands_are_reduced_in_the_graph():
    images, labels = stripes(10, shape=(12, 12, 40))
    model = fit(images, labels, preset="fast").model
    assert model.encoder.extractor.band_axes.shape == (40, 16)
    assert_agrees(model, images)


@pytest.mark.parametrize("code", CODES)
def test_faint_texture_on_bright_ground_does_not_cancel(code):
    rng = generator(0)
    pixels = rng.integers(0, 6, (4, 24, 24, 3), np.uint16)
    bank = bank_for(pixels, rng, code=code, margin=0)
    model = feature_model(pixels, Extractor((bank,), 4, ("max", "mean")), rng)
    # With a dark half, removing the image's mean cannot help. The right column of cells is flat.
    pixels[:, :, 12:] += 2000
    right = Features(
        model.encoder.features.sources, np.tile([0, 3, 4, 4], (len(model.encoder.features), 1))
    )
    assert_same_features(with_encoder(model, features=right), pixels)


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "paper"},
        {"preset": "fast", "symmetry": "mirror"},
        {"preset": "auto", "symmetry": "right-angles"},
        {"preset": "accurate", "grid": 3},
    ],
    ids=lambda options: options["preset"],
)
def test_presets(options):
    model = fit(*stripes(shape=(25, 25, 3)), **SMALL | options).model
    assert_agrees(model, stripes(shape=(25, 25, 3), seed=1, noise=60)[0])


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"), [("uint16", 16, 0), ("int16", 9, -900), ("float32", 0.01, 300)]
)
def test_deep_pixels_and_chosen_bands(dtype, gain, offset):
    images, labels = stripes(shape=(24, 24, 5))
    images = (images * float(gain) + offset).astype(dtype)
    assert_agrees(fit(images, labels, **SMALL, bands=[4, 2]).model, images)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_pixel_that_is_not_finite_gives_no_answer(value):
    images, labels = stripes()
    images = images.astype(np.float32)
    model = fit(images, labels, **SMALL).model
    images[1, 5, 5, 0] = value
    probabilities, _, unfamiliar = run(model, images[:3])
    assert np.isnan(probabilities).all(axis=1).tolist() == [False, True, False]
    assert unfamiliar[1]


@pytest.mark.parametrize("targets", [(), (2,)])
def test_regressor(targets):
    images, _ = stripes()
    values = 1000 + generator(0).normal(size=(len(images), *targets))
    model = fit(images, values, regression=True, **SMALL).model
    found, unfamiliar = run(model, images)
    expected = predicted(model, images)
    np.testing.assert_allclose(found, expected.scores, atol=2e-3)
    np.testing.assert_array_equal(unfamiliar, expected.unfamiliar)


def test_the_decision_obeys_the_threshold(model):
    images = stripes(seed=1)[0]
    probabilities = predicted(model, images).probabilities
    low = np.sort(probabilities[:, 2])[19:21].mean()
    expected = assert_agrees(
        replace(model, task=replace(model.task, threshold=Threshold(2, low, 0.9))), images
    )
    assert (expected.decisions != probabilities.argmax(axis=1)).any()


def test_the_mark_turns_at_the_same_distance(model):
    images = np.concatenate([stripes(2, seed=1, noise=noise)[0] for noise in (0, 20, 40, 90)])
    distances = np.sort(predicted(model, images).novelty)
    for distance in (*distances[::8] * 1.002, *distances[::8] / 1.002):
        novelty = replace(model.novelty, limit=model.novelty.limit * np.float32(distance))
        assert_agrees(replace(model, novelty=novelty), images)
    assert not run(replace(model, novelty=None), images)[2].any()


def test_any_batch_size(model):
    session, chunk = session_of(model), _chunk_limit(model)
    assert chunk > 1
    images = stripes(chunk, seed=1, noise=80)[0]
    expected = predicted(model, images).probabilities
    for count in (0, 1, chunk, chunk + 1, 2 * chunk + 3):
        probabilities, decisions, unfamiliar = session.run(None, {"pixels": images[:count]})
        np.testing.assert_allclose(probabilities, expected[:count], atol=1e-4)
        assert decisions.shape == unfamiliar.shape == (count,)


def test_the_file_is_standard_and_describes_itself(model, tmp_path):
    names = ['"quoted", too', "<b>", "naïve"]
    export_onnx(
        replace(model, task=replace(model.task, classes=np.array(names))), tmp_path / "model.onnx"
    )
    network = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(network, full_check=True)
    assert [(each.domain, each.version) for each in network.opset_import] == [("", 13)]
    assert [out.name for out in network.graph.output] == ["probabilities", "decision", "unfamiliar"]
    about = {entry.key: json.loads(entry.value) for entry in network.metadata_props}
    assert about["classes"] == names
    assert [about[key] for key in ("height", "width", "bands", "dtype")] == [24, 24, 3, "uint8"]


def test_errors_are_plain(model, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="Cannot write"):
        export_onnx(model, tmp_path / "missing" / "model.onnx")
    with pytest.raises(PatchPoolError, match=r"\.onnx"):
        export_onnx(model, tmp_path / "model.safetensors")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(PatchPoolError, match=r"pip install '\.\[onnx\]'"):
        export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def block_after(page, heading):
    text = (DOCS / page).read_text(encoding="utf-8").split(heading)[1]
    return re.search(r"```py(?:thon)?\n(.*?)```", text, re.DOTALL)[1]


@pytest.mark.parametrize("bands", [1, 3])
def test_the_documented_script_matches_predict_on_mixed_files(bands, tmp_path, monkeypatch):
    model = fit(*stripes(shape=(24, 30, bands)), **SMALL).model
    monkeypatch.chdir(tmp_path)
    export_onnx(model, "parts.onnx")
    Path("new").mkdir()
    rng = generator(0)
    for number, image in enumerate(stripes(8, seed=1, noise=80)[0]):
        picture = Image.fromarray(image).resize(rng.integers(12, 400, 2).tolist())
        exif = Image.Exif()
        exif[274] = number % 8 + 1
        picture = picture.convert("L") if number % 5 == 0 else picture
        picture.save(f"new/{number}.{('png', 'jpg', 'jpg')[number % 3]}", exif=exif)
    script = {}
    exec(block_after("inputs.md", "### Resizing"), script)
    exec(block_after("onnx.md", "## A batch of files"), script)
    expected = predicted(model, script["paths"])
    np.testing.assert_allclose(script["probabilities"], expected.probabilities, atol=1e-4)
    assert script["labels"] == model.task.classes[expected.decisions].tolist()
    exec(block_after("onnx.md", "## In Python"), whole_frames := {})
    assert whole_frames["labels"] == script["labels"]
