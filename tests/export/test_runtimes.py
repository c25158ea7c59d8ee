"""Every kind of model gives `predict`'s answers in ONNX Runtime, and with `frame` in OpenCV."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from engine import with_encoder
from opencv_runs import run_in_opencv
from seeds import shifted
from synthetic import SMALL, fit, parts, stripes, tagged

from patchpool import OptionError, PatchPoolAnomalyDetector, PatchPoolClassifier
from patchpool.export import export_onnx
from patchpool.images import as_images, resize_pixels
from patchpool.model.prediction import predict
from patchpool.shards import open_executor
from patchpool.stats.thresholds import Threshold

pytestmark = pytest.mark.filterwarnings("ignore:Too few images")
runtimes = pytest.mark.parametrize("runtime", ["onnxruntime", "onnxruntime-frame", "opencv-frame"])


def outputs(runtime, model, frames, folder):
    """Export with the heat map, and give each output for all the frames, by its name."""
    path, fixed = str(folder / "m.onnx"), runtime.endswith("frame")
    export_onnx(model, path, frame=frames.shape[1:3] if fixed else None, heat_map=True)
    network = onnx.load(path)
    names = [each.name for each in network.graph.output]
    if runtime.startswith("opencv"):
        found = [run_in_opencv(network, frame) for frame in frames]
    else:
        batches = frames[:, None].astype(np.float32) if fixed else [frames]
        session = onnxruntime.InferenceSession(path)
        found = [session.run(names, {"pixels": batch}) for batch in batches]
    columns = zip(names, zip(*found, strict=True), strict=True)
    return {name: np.reshape(values, (len(frames), -1)) for name, values in columns}


def predicted(model, frames):
    with open_executor(threads=1) as executor:
        return predict(model, as_images(frames), executor)


@pytest.fixture(scope="module", params=["fast", "paper"])
def classifier(request):
    options = {"atoms": 32} if request.param == "fast" else SMALL
    estimator = PatchPoolClassifier(preset=request.param, random_state=shifted(), **options)
    model = estimator.fit(*stripes(15, noise=70)).model_
    estimator.model_ = replace(model, task=replace(model.task, threshold=Threshold(2, 0.3, 0.9)))
    return estimator


@pytest.fixture(scope="module")
def regressor():
    images, _ = stripes(15, shape=(24, 24, 1))
    return fit(images, np.arange(45.0) % 3, regression=True, **SMALL).model


@pytest.fixture(scope="module", params=[False, True], ids=["fixed", "turned"])
def detector(request):
    images = np.r_[parts(40, turned=request.param), parts(4, 1, request.param, flawed=True)]
    ignore = np.pad(np.ones((12, 20), bool), ((84, 0), (108, 0)))
    estimator = PatchPoolAnomalyDetector(
        n_jobs=1, random_state=shifted(), ignore=ignore, min_area=20
    )
    estimator.fit(images, np.repeat([1, -1], [40, 4]))
    assert bool(estimator.model_.encoder.view) == request.param
    # One of the two brings each frame to a common brightness.
    estimator.model_ = with_encoder(
        estimator.model_, brightness=None if request.param else images.mean()
    )
    return estimator


@runtimes
def test_a_classifier(runtime, classifier, tmp_path):
    frames = np.r_[stripes(2, seed=1, noise=70)[0], np.zeros((1, 24, 24, 3), np.uint8)]
    found = outputs(runtime, classifier.model_, frames, tmp_path)
    expected = predicted(classifier.model_, frames)
    np.testing.assert_allclose(found["probabilities"], expected.probabilities, atol=1e-3)
    np.testing.assert_array_equal(found["decision"][:, 0], expected.decisions)
    np.testing.assert_array_equal(found["unfamiliar"][:, 0], expected.unfamiliar)
    heat = np.array([classifier.explain(frame).heat.ravel() for frame in frames[:-1]])
    assert np.abs(found["heat_map"][:-1] - heat).mean() < 0.02 * np.abs(heat).mean()


@runtimes
def test_a_regressor(runtime, regressor, tmp_path):
    frames = stripes(2, shape=(24, 24, 1), seed=1)[0]
    found = outputs(runtime, regressor, frames, tmp_path)["values"]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, predicted(regressor, frames).scores, atol=1e-3)


def test_a_large_offset_is_added_in_float64_or_refused(regressor, tmp_path):
    frames, offset = stripes(2, shape=(24, 24, 1), seed=1)[0], np.array([1.7e9 + 0.25])
    model = replace(regressor, head=replace(regressor.head, bias=regressor.head.bias + offset))
    found = outputs("onnxruntime", model, frames, tmp_path)["values"]
    np.testing.assert_allclose(found - offset, predicted(regressor, frames).scores, atol=1e-3)
    assert '"values_dtype": "float64"' in (tmp_path / "m.onnx.json").read_text()
    with pytest.raises(OptionError, match=r"Subtract about 1\.7e\+09 from the labels"):
        export_onnx(model, tmp_path / "m.onnx", frame=(24, 24))


@runtimes
def test_a_detector(runtime, detector, tmp_path):
    turned, size = bool(detector.model_.encoder.view), detector.model_.pixel_format
    frames = np.r_[parts(6, 9, turned), parts(1, 9, turned, flawed=True)]
    frames[1, 86:, 110:] = frames[2, 4:14, 4:14] = frames[3, 47:50, 62:65] = 255
    frames[4], frames[5] = 128, frames[5] * 0.6
    frames = resize_pixels(frames, size.height, size.width)  # So that no pixel rounds otherwise.
    found, expected = outputs(runtime, detector.model_, frames, tmp_path), detector.detect(frames)
    scores, maps = [each.score for each in expected], [each.cells.ravel() for each in expected]
    np.testing.assert_allclose(found["score"][:, 0], scores, atol=0.05, rtol=1e-3)
    posed = [0, 1, 2, 3, 5, 6]  # A flat frame has no pose, so its map is turned by rounding alone.
    np.testing.assert_allclose(
        found["heat_map"][posed], np.array(maps)[posed], atol=0.05, rtol=1e-3
    )
    assert found["decision"][:, 0].tolist() == [each.anomalous for each in expected]
    assert found["decision"][[2, 4, 5, 6], 0].all()


@runtimes
def test_a_detector_passes_the_same_small_flaws(runtime, detector, tmp_path):
    model = detector.model_
    frame = parts(1, 9, bool(model.encoder.view), flawed=True)
    frame = resize_pixels(frame, model.pixel_format.height, model.pixel_format.width)
    cells = detector.detect(frame)[0].mask.sum() / 64
    for share, rejected in ((0.7, 1), (1.4, 0)):
        sized = replace(model, task=replace(model.task, least_cells=share * cells))
        assert predicted(sized, frame).decisions.tolist() == [rejected]
        assert outputs(runtime, sized, frame, tmp_path)["decision"].tolist() == [[rejected]]


@pytest.fixture(scope="module")
def tagger():
    estimator = PatchPoolClassifier(atoms=16, symmetry="none", holdout=0, random_state=shifted())
    model = estimator.fit(*tagged(60, noise=70)).model_
    task = replace(model.task.with_value(1, 0.02), temperature=1.5)
    estimator.model_ = replace(model, task=task)
    return estimator


@runtimes
def test_a_tagger(runtime, tagger, tmp_path):
    frames = tagged(12, seed=1, noise=70)[0]
    found, chances = outputs(runtime, tagger.model_, frames, tmp_path), tagger.predict_proba(frames)
    np.testing.assert_allclose(found["probabilities"], chances, atol=2e-3)
    clear = np.abs(chances - tagger.model_.task.limits) > 2e-3
    assert (found["decision"] == tagger.predict(frames))[clear].all()
    totals = [tagger.explain(frame).heat.sum() for frame in frames]
    np.testing.assert_allclose(found["heat_map"].sum(axis=1), totals, atol=0.05)
