"""Shard functions, in a module that a cluster's workers can import."""

import os
import time
import uuid

import numpy as np
from seeds import generator
from threadpoolctl import threadpool_info


def make(seed, size=50):
    """Values of such different magnitudes that the order of a sum shows in its rounding."""
    random = generator(seed)
    return {"x": random.normal(size=size) * 10.0 ** random.integers(-3, 4, size)}


def make_awkward(seed):
    return {
        "transposed": np.arange(6, dtype=np.float16).reshape(2, 3).T + seed,
        "read-only": np.frombuffer(b"abc", np.uint8),
        "large": np.arange(100_000)[::2],
        "empty": np.zeros((0, 3), bool),
        "scalar": np.array(seed),
        "text": np.array(["a", "bé"]),
    }


def make_logged(seed, log, fail_at=None, pause=0):
    (log / f"{seed}-{uuid.uuid4().hex}").touch()
    if seed == fail_at:
        raise KeyError(seed)
    time.sleep(pause)
    return make(seed)


def add_logged(seed, **options):
    return (make_logged(seed, **options)["x"],)


def calls(log):
    """Return the shards computed since the last look."""
    paths = list(log.iterdir())
    for path in paths:
        path.unlink()
    return sorted(int(path.name.split("-")[0]) for path in paths)


def scale(shard, factor):
    return {"x": shard["x"] * factor}


def weigh(shard, weights=1.0):
    return shard["x"] * weights, 1


def weigh_or_die(shard, seed, fuse):
    if seed == 5 and fuse.exists():
        fuse.unlink()
        os._exit(1)
    return weigh(shard)


def echo(*arguments, **shared):
    return arguments, shared


def describe(shard):
    return {name: (array, array.flags.carray) for name, array in shard.items()}


def process(_):
    return ([os.getpid()],)


def blas_threads(_=None):
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def sum_by_halves(terms):
    half = len(terms) // 2
    return sum_by_halves(terms[:half]) + sum_by_halves(terms[half:]) if half else terms[0]
