"""From a camera's frame to a decision, in other runtimes and other languages."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from image_files import noise, save
from opencv_runs import run_in_opencv
from seeds import shifted
from synthetic import SMALL, stripes

from patchpool import PatchPoolClassifier
from patchpool.export import export_onnx
from patchpool.export.frames import Frames
from patchpool.export.graph import Graph, as_model, tensor_type
from patchpool.images import PixelFormat, as_images, resize_pixels
from patchpool.images.batches import load_all
from patchpool.images.pixel_format import Crop

EXAMPLES = Path(__file__).parents[2] / "examples"
FRAMES = resize_pixels(stripes(3, seed=1, shape=(24, 32, 3), noise=70)[0], 51, 68)
NAMES = np.array(["écaillé", '"b"', "c"])


@pytest.fixture(scope="module", params=["covariances", "paper"])
def classifier(request):
    options = (
        {"preset": "fast", "atoms": 32}
        if request.param == "covariances"
        else SMALL | {"preset": "paper"}
    )
    images, _ = stripes(15, shape=(24, 32, 3), noise=70)
    return PatchPoolClassifier(**options, random_state=shifted(), crop=(2, 1, 29, 22)).fit(
        images, NAMES[np.arange(45) % 3]
    )


@given(
    size=st.tuples(st.integers(9, 70), st.integers(9, 70)),
    bands=st.tuples(st.sampled_from([1, 3]), st.sampled_from([1, 3])),
    dtype=st.sampled_from(["uint8", "uint16"]),
    region=st.sampled_from(["whole", "crop", "frame"]),
    fixed=st.booleans(),
    bgr=st.booleans(),
)
# Frames of the working size need no resize, unless they must keep their scale.
@example(size=(13, 17), bands=(1, 3), dtype="uint8", region="whole", fixed=False, bgr=True)
@example(size=(13, 17), bands=(3, 1), dtype="uint8", region="frame", fixed=False, bgr=False)
@example(size=(13, 17), bands=(3, 3), dtype="uint8", region="frame", fixed=True, bgr=True)
def test_the_graph_makes_the_pixels_that_loading_does(size, bands, dtype, region, fixed, bgr):
    wanted = PixelFormat(13, 17, bands[0], dtype, (3.0,) * bands[0], (1.0,) * bands[0])
    wanted = replace(wanted, frame=(41, 52) if region == "frame" else None)
    wanted = replace(
        wanted, crop=Crop(3, 2, 15, 17, 2 * size[1], 2 * size[0]) if region == "crop" else None
    )
    frames = Frames(wanted, size if fixed else None, bgr)
    assert_same_pixels(frames, noise(1, *size, frames.bands if fixed else bands[1]).astype(dtype))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("frame", [None, (20, 700)], ids=["stretched", "with-margins"])
@pytest.mark.parametrize("width", [1, 37, 149, 151, 1003])
def test_wide_frames_are_resized_without_seams(width, frame, fixed):
    wanted = replace(PixelFormat(7, 150, 3, "uint8", (0.0,) * 3, (1.0,) * 3), frame=frame)
    assert_same_pixels(
        Frames(wanted, (20, width) if fixed else None, False), noise(1, 20, width, 3)
    )


def assert_same_pixels(frames, pixels):
    wanted, fixed, bgr, graph = frames.pixel_format, bool(frames.size), frames.bgr, Graph("test")
    given_pixels = pixels[..., :: -1 if bgr else 1].astype("float32" if fixed else pixels.dtype)
    shape = [1, wanted.bands, wanted.height, wanted.width]
    result = tensor_type(frames.working(graph, "pixels"), "float32", shape)
    source = tensor_type("pixels", given_pixels.dtype, given_pixels.shape if fixed else [None] * 4)
    network = as_model(graph.finish([source], [result]))
    content = network.SerializeToString()
    results = onnxruntime.InferenceSession(content).run(None, {"pixels": given_pixels})
    if fixed:
        results += run_in_opencv(network, given_pixels[0])
    expected = wanted.to_working(load_all(as_images(list(pixels)), wanted))
    for found in results:
        gaps = np.abs(found.transpose(0, 2, 3, 1) - expected)
        assert gaps.max() <= 1 and gaps.mean() < 0.1  # A tie may round the other way.


def test_any_size_of_the_trained_shape_with_the_heat_map(classifier, tmp_path):
    export_onnx(classifier.model_, tmp_path / "m.onnx", heat_map=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    probabilities, *_, heat = session.run(None, {"pixels": FRAMES})
    np.testing.assert_allclose(probabilities, classifier.predict_proba(FRAMES), atol=0.01)
    expected = np.array([classifier.explain(frame).heat for frame in FRAMES])
    assert np.abs(heat - expected).mean() < 0.02 * np.abs(expected).mean()
    with pytest.raises(Exception, match="frames_must_have_the_shape"):
        session.run(None, {"pixels": FRAMES[:, :, :51].copy()})


def test_opencv_runs_the_plain_graph(classifier, tmp_path):
    export_onnx(classifier.model_, path := tmp_path / "m.onnx", frame=(51, 68), bgr=True)
    assert "Loop" not in {node.op_type for node in onnx.load(path).graph.node}
    network, about = (
        cv2.dnn.readNetFromONNX(str(path)),
        json.loads(Path(f"{path}.json").read_text("utf-8")),
    )
    for frame, expected in zip(FRAMES, classifier.predict_proba(FRAMES), strict=True):
        network.setInput(frame[None, :, :, ::-1].astype(np.float32))
        probabilities, decision = network.forward(["probabilities", "decision"])
        np.testing.assert_allclose(probabilities[0], expected, atol=0.01)
        assert about["classes"][int(decision.item())] == classifier.classes_[expected.argmax()]


def assert_labels_the_folder(command, classifier, tmp_path):
    paths = [save(tmp_path / "new" / f"{number}.png", frame) for number, frame in enumerate(FRAMES)]
    lines = subprocess.check_output(
        [*command, tmp_path / "m.onnx", tmp_path / "new"], encoding="utf-8"
    )
    assert [line.split("\t")[1] for line in lines.splitlines()] == classifier.predict(
        paths
    ).tolist()


def test_the_node_example(classifier, tmp_path):
    check = ["node", "-e", "require('sharp'), require('onnxruntime-node')"]
    if (
        not shutil.which("node")
        or subprocess.run(check, cwd=EXAMPLES, capture_output=True).returncode
    ):
        pytest.skip("it needs Node, with sharp and onnxruntime-node in examples/ or on NODE_PATH")
    export_onnx(classifier.model_, tmp_path / "m.onnx")
    assert_labels_the_folder(["node", EXAMPLES / "label_folder.js"], classifier, tmp_path)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    asked = ["pkg-config", "--cflags", "--libs", "opencv4 >= 4.10"]
    tools = shutil.which("pkg-config") and shutil.which(compiler := os.environ.get("CXX", "g++"))
    if not tools or (flags := subprocess.run(asked, capture_output=True, text=True)).returncode:
        pytest.skip("it needs a C++ compiler, and OpenCV 4.10 or later known to pkg-config")
    path, source = tmp_path_factory.mktemp("cpp") / "label_folder", EXAMPLES / "label_folder.cpp"
    subprocess.check_call([compiler, "-std=c++17", source, "-o", path, *flags.stdout.split()])
    return path


def test_the_cpp_example(program, classifier, tmp_path):
    export_onnx(classifier.model_, tmp_path / "m.onnx", frame=(51, 68), bgr=True)
    assert_labels_the_folder([program], classifier, tmp_path)
