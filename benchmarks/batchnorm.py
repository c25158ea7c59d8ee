"""Time batch normalisation against PyTorch on the CPU, and print a Markdown table.

    python benchmarks/batchnorm.py [--threads N] [--seconds S]

Both layers get the same float32 memory and the same number of threads, and allocate their own
outputs. Each time is the best call of several alternating rounds, after compilation. PyTorch runs
without autograd, and its backward operator is called directly, so it pays for no graph. The floor
is a plain copy into an array that already exists, on as many threads as make it fastest.

Run it on an idle machine: PyTorch's threads wait for one another, so other load flatters patchpool.
"""

import argparse
import time
from collections.abc import Callable
from statistics import geometric_mean

import numpy as np
import torch

from patchpool.batchnorm import BatchNorm
from patchpool.threads import available_threads

SHAPES = [(256, 1024), (4096, 4096), (64, 64, 32, 32), (32, 256, 14, 14), (32, 64, 112, 112)]
SHAPES += [(32, 64), (64, 512, 4, 4), (16, 384, 7, 7), (48, 40, 28, 28)]
PASSES = ["training forward", "backward", "inference"]
ROUNDS = 8
# OpenMP's workers spin for a while after PyTorch returns, and would take a core from the next call.
SETTLE_SECONDS = 0.02

Call = Callable[[], object]


def best_times(calls: list[Call], seconds: float) -> list[float]:
    """Give each call `seconds` in all, in turns, and return the shortest time of each."""
    best = [np.inf] * len(calls)
    for _ in range(ROUNDS):
        for index, call in enumerate(calls):
            time.sleep(SETTLE_SECONDS)
            deadline = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < deadline:
                call()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def contenders(X: np.ndarray, dY: np.ndarray, threads: int) -> list[tuple[Call, Call]]:
    """Return our call and PyTorch's for each of PASSES."""
    channels = X.shape[1]
    ours, ours_inferring = (BatchNorm(channels, threads=threads) for _ in range(2))
    kind = torch.nn.BatchNorm1d if X.ndim == 2 else torch.nn.BatchNorm2d
    theirs, theirs_inferring = kind(channels), kind(channels)
    ours_inferring.eval()
    theirs_inferring.eval()
    x, dy = torch.from_numpy(X), torch.from_numpy(dY)
    ours(X)
    _, *saved = torch.native_batch_norm(x, theirs.weight, theirs.bias, None, None, True, 0, 1e-5)
    arguments = dy, x, theirs.weight, None, None, *saved, True, 1e-5, [True] * 3
    their_backward = torch.ops.aten.native_batch_norm_backward.default
    return [
        (lambda: ours(X), lambda: theirs(x)),
        (lambda: ours.backward(dY)[0], lambda: their_backward(*arguments)[0]),
        (lambda: ours_inferring(X), lambda: theirs_inferring(x)),
    ]


def copy_time(X: np.ndarray, seconds: float) -> float:
    """Time the faster of NumPy's serial copy and PyTorch's threaded one."""
    Y = X.copy()
    x, y = torch.from_numpy(X), torch.from_numpy(Y)
    return min(best_times([lambda: np.copyto(Y, X), lambda: y.copy_(x)], seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time batch normalisation against PyTorch.")
    parser.add_argument("--threads", type=int, default=available_threads())
    parser.add_argument("--seconds", type=float, default=0.4, help="time given to each figure")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    rng = np.random.default_rng(0)

    print(f"float32, threads: {options.threads}, PyTorch {torch.__version__}\n")
    print("| Shape | Pass | Copy, ms | patchpool, ms | PyTorch, ms | Speed-up |")
    print("|---|---|--:|--:|--:|--:|")
    speedups: dict[str, list[float]] = {name: [] for name in PASSES}
    for shape in SHAPES:
        X, dY = (rng.standard_normal(shape, dtype=np.float32) for _ in range(2))
        floor = copy_time(X, options.seconds / 2)
        for name, calls in zip(PASSES, contenders(X, dY, options.threads), strict=True):
            result, expected = (np.asarray(call()) for call in calls)
            if not np.allclose(result[:2], expected[:2], atol=1e-3):
                raise SystemExit(f"the results differ: {shape}, {name}")
            del result, expected
            ours, theirs = best_times(list(calls), options.seconds)
            speedups[name].append(theirs / ours)
            times = " | ".join(f"{1e3 * seconds:.3f}" for seconds in (floor, ours, theirs))
            print(f"| {shape} | {name} | {times} | {theirs / ours:.2f}× |", flush=True)
    for name, ratios in speedups.items():
        print(f"| Geometric mean | {name} | | | | **{geometric_mean(ratios):.2f}×** |")


if __name__ == "__main__":
    main()
