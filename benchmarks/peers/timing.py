"""Timing rivals in turns, so that a busy spell slows them all alike."""

import time
from collections.abc import Callable, Mapping

import numpy as np
import onnxruntime

Run = Callable[[np.ndarray], object]


def rate(run: Run, images: np.ndarray, batch: int, seconds: float) -> float:
    """Images a second, over as many batches as `seconds` allows, and at least one."""
    batch = min(batch, len(images))
    done, start = 0, time.perf_counter()
    while True:
        first = done % (len(images) // batch * batch)
        run(images[first : first + batch])
        done += batch
        if (elapsed := time.perf_counter() - start) >= seconds:
            return done / elapsed


def warm_rate(run: Run, images: np.ndarray, batch: int, seconds: float) -> float:
    """As `rate`, after a call that pays for compiling and for memory."""
    run(images[:batch])
    return rate(run, images, batch, seconds)


def best_in_turns(rivals: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Measure each rival's rate once a round, and keep its best."""
    best = dict.fromkeys(rivals, 0.0)
    for _ in range(rounds):
        for name, measure in rivals.items():
            best[name] = max(best[name], measure())
    return best


def onnx_run(content: bytes, threads: int) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Load an ONNX model whose input is `pixels`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would otherwise spin on into the next rival's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})
