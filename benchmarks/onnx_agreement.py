"""Compare `predict` with ONNX Runtime on the model's export: answers, then speed from arrays.

python benchmarks/onnx_agreement.py MODEL DATA [--threads N] [--rounds N]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from peers.timing import best_in_turns, onnx_run, rate, warm_rate

import patchpool
from patchpool.export import export_onnx
from patchpool.images import load_pixels
from patchpool.images.batches import refuse_unreadable
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.model.storage import load_model
from patchpool.shards import open_executor
from patchpool.tasks.task import Predictions
from patchpool.threads import available_threads

BATCHES = (1, 4, 16, 64, 256, 1024)
TURN_SECONDS = 0.3


def inputs_of(model: Model, pixels: np.ndarray) -> np.ndarray:
    """Put the bands that a model chose back in their places, among blank ones."""
    pixel_format = model.pixel_format
    if not pixel_format.band_numbers:
        return pixels
    whole = np.zeros((*pixels.shape[:3], pixel_format.source_bands), pixels.dtype)
    whole[..., np.subtract(pixel_format.band_numbers, 1)] = pixels
    return whole


def agreement(expected: Predictions, outputs: list[np.ndarray]) -> list[list[str]]:
    if expected.probabilities is None:
        rows = [["Largest difference in a value", f"{abs(outputs[0] - expected.scores).max():.1e}"]]
    else:
        gap = abs(outputs[0] - expected.probabilities).max()
        rows = [
            ["Same label", f"{np.mean(outputs[1] == expected.decisions):.2%}"],
            ["Largest difference in a probability", f"{gap:.1e}"],
        ]
    return [*rows, ["Same unfamiliar mark", f"{np.mean(outputs[-1] == expected.unfamiliar):.2%}"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--threads", type=int, default=available_threads())
    parser.add_argument("--rounds", type=int, default=3, help="turns at timing; 0 for none")
    arguments = parser.parse_args()
    model, threads = load_model(arguments.model), arguments.threads
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(model, Path(folder, "model.onnx"))
        content = Path(folder, "model.onnx").read_bytes()
    runtime = onnx_run(content, threads)
    images = patchpool.read_dataset(arguments.data).images
    loaded = load_pixels(images, model.pixel_format)
    refuse_unreadable(loaded.failures)
    pixels = inputs_of(model, loaded.pixels)
    with open_executor(threads=threads) as executor:
        rows = agreement(predict(model, images, executor), runtime(pixels))
    title = f"{Path(arguments.model).name}, {len(content) / 1e3:,.0f} kB as ONNX"
    print_table(title, ["Measure", f"On {len(pixels):,} images"], rows)
    if not arguments.rounds:
        return

    ours = patchpool.load(arguments.model).set_params(n_jobs=threads).predict
    ours(pixels[:1])
    batch = max(BATCHES, key=lambda size: warm_rate(runtime, pixels, size, TURN_SECONDS))
    rows = []
    for count, theirs, seconds in ((1, 1, TURN_SECONDS), (len(pixels), batch, 5 * TURN_SECONDS)):
        turns = {
            "ours": partial(rate, ours, pixels, count, seconds),
            "theirs": partial(rate, runtime, pixels, theirs, seconds),
        }
        best = best_in_turns(turns, arguments.rounds)
        shown = [f"{best['ours']:,.0f}", f"{best['theirs']:,.0f}", str(theirs)]
        rows.append([f"{count:,}", *shown, f"{best['ours'] / best['theirs']:.2f}×"])
    header = ["Images", "predict", "ONNX Runtime", "Its best batch", "Ratio"]
    print_table(f"Images a second on {threads} thread(s)", header, rows)


if __name__ == "__main__":
    main()
