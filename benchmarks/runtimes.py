"""Whole frames in other runtimes: python benchmarks/runtimes.py MODEL FOLDER [MODEL FOLDER ...]

It compares each runtime's answers with `predict`'s, and times a 1920×1080 frame with its resize.
The Node example takes part if its packages are in examples/ or on NODE_PATH.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mode

import cv2
import numpy as np
from peers.markdown import print_table
from peers.timing import best_in_turns, onnx_run, warm_rate

from patchpool import load
from patchpool.datasets import find_images
from patchpool.export import export_onnx
from patchpool.images import resize_pixels
from patchpool.shards.limits import count_threads

EXAMPLE = Path(__file__).parents[1] / "examples" / "label_folder.js"
NODE_TIMER = """
const ort = require("onnxruntime-node");
ort.InferenceSession.create(process.argv[1]).then(async (session) => {
  const bytes = new Uint8Array(1080 * 1920 * 3).map(() => 255 * Math.random());
  const pixels = new ort.Tensor("uint8", bytes, [1, 1080, 1920, 3]);
  await session.run({ pixels });
  const start = performance.now();
  for (let n = 0; n < 20; n++) await session.run({ pixels });
  console.log((performance.now() - start) / 20);
});
"""
MOST_IMAGES = 600
COLUMNS = "Model|Difference|Same in OpenCV, %|In Node, %|predict, ms|ONNX Runtime|OpenCV|Node"


def opencv_run(model, size: tuple[int, ...], folder: Path):
    export_onnx(model, folder / "plain.onnx", frame=size, bgr=True)
    network = cv2.dnn.readNetFromONNX(str(folder / "plain.onnx"))

    def run(frames: np.ndarray) -> int:
        network.setInput(frames.astype(np.float32))
        return int(network.forward("decision").item())

    return run


def node(*arguments) -> str:
    try:
        return subprocess.check_output(["node", *arguments], cwd=EXAMPLE.parent, text=True)
    except (OSError, subprocess.CalledProcessError):
        return ""


def measure(path: str, data: str, folder: Path) -> list:
    estimator, images = load(path), find_images(data)
    shapes = [each.shape for each in images]  # A plain graph takes frames of one size.
    images = images[np.flatnonzero((np.array(shapes) == mode(shapes)).all(axis=1))[:MOST_IMAGES]]
    frames = np.array([each.repeat(3 // each.shape[2], axis=2) for each in images])
    export_onnx(estimator.model_, graph := folder / "any.onnx")
    runtime, classes = (
        onnx_run(graph.read_bytes(), count_threads(None)),
        json.loads(Path(f"{graph}.json").read_text())["classes"],
    )
    is_detector = hasattr(estimator, "offset_")
    expected = -estimator.score_samples(frames) if is_detector else estimator.predict_proba(frames)
    labels = (
        np.take(classes, estimator.predict(frames) < 0)
        if is_detector
        else estimator.predict(frames)
    )
    difference = np.abs(runtime(frames)[0] - expected).max()

    # These two decode the files themselves.
    (files := folder / "files").mkdir()
    for number, entry in enumerate(images.entries()):
        (files / f"{number:04}").write_bytes(entry.content())
    opencv = opencv_run(estimator.model_, frames.shape[1:3], folder)
    in_opencv = [classes[opencv(cv2.imread(str(each))[None])] for each in sorted(files.iterdir())]
    in_node = [line.split("\t")[1] for line in node(EXAMPLE, graph, files).splitlines()]
    same = [
        f"{100 * np.mean(labels == found):.1f}" if found else "" for found in (in_opencv, in_node)
    ]

    large = resize_pixels(frames[:2], 1080, 1920)
    runs = {
        "predict": estimator.predict,
        "onnx": runtime,
        "opencv": opencv_run(estimator.model_, (1080, 1920), folder),
    }
    rates = best_in_turns(
        {name: lambda run=run: warm_rate(run, large, 1, 0.4) for name, run in runs.items()}, 3
    )
    in_node = node("-e", NODE_TIMER, graph)
    times = [f"{1000 / rate:.1f}" for rate in rates.values()]
    return [
        Path(path).stem,
        f"{difference:.1e}",
        *same,
        *times,
        in_node and f"{float(in_node):.1f}",
    ]


def rows():
    for path, data in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        with tempfile.TemporaryDirectory() as folder:
            yield measure(path, data, Path(folder))


if __name__ == "__main__":
    print_table(f"With OpenCV {cv2.__version__}", COLUMNS.split("|"), rows())
