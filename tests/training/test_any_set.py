"""Any set and any options give a model that saves, predicts and exports, or a clear refusal."""

import warnings
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import onnxruntime
from engine import answers
from hypothesis import Phase, event, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator
from synthetic import stripes

from patchpool import PatchPoolError
from patchpool.export import export_onnx
from patchpool.images import as_images
from patchpool.model.storage import load_model, save_model
from patchpool.shards import open_executor
from patchpool.training import presets
from patchpool.training.options import Options
from patchpool.training.pipeline import train

# With these, images of 40 pixels take the routes that photographs do.
SMALL_CAPS = {
    "selection.panel._BATCH_BYTES": 2**14,
    "selection.trial._MOST_IMAGES": 70,
    "search.searching._TRIAL_IMAGES": 50,
    "search.searching._TRIAL_SIDE": 12,
    "validation.kinds._SMALL_SET": 90,
    "presets.STEADY_IMAGES": (20, 20, 20, 20),
    "presets.FEWEST_TO_JUDGE": 30,
}
SMALL_PRESET = {"fast": presets.Preset(2e4, 32, 60, 1500, 40, 16, 0.2, 60)}
REFUSALS = (
    "too few independent",
    "tells the labels apart",
    "two or more classes",
    "channels first",
)

ROUTES = st.sampled_from(
    [
        {},
        {"features": 40},
        {"atoms": 8, "start_atoms": 16},
        {"pooling": "pyramid", "atoms": 8},
        {"preset": "paper", "atoms": 8, "start_atoms": 12, "features": 24, "size": 16},
    ]
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "holdout": st.sampled_from([0, 0.05, 0.5]),
        "sample": st.just(100),
        "symmetry": st.sampled_from(["none", "mirror", "right-angles"]),
        "grid": st.sampled_from([1, 3]),
    },
)
TASKS = st.sampled_from(
    [{}, {}, {"class_weight": "balanced"}, {"positive": "class 0", "recall": 0.9}, "regression"]
)


def drawn_set(rng, counts, shape, noise, copies, dtype):
    images, labels = stripes(max(counts), len(counts), shape, rng.integers(999), noise)
    kept = np.arange(len(labels)) // len(counts) < np.tile(counts, max(counts))
    rows = np.r_[np.flatnonzero(kept), rng.choice(np.flatnonzero(kept), copies)]
    return images[rows].astype(dtype), labels[rows]


@settings(max_examples=40, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999),
    counts=st.lists(st.sampled_from([60, 1, 2, 7, 25]), min_size=2, max_size=5),
    shape=st.tuples(*[st.sampled_from([40, 8, 13, 33])] * 2, st.sampled_from([1, 3, 5, 20])),
    noise=st.sampled_from([10_000, 0, 60]),
    copies=st.sampled_from([0, 10]),
    dtype=st.sampled_from(["uint8", "uint16", "float32"]),
    groups=st.sampled_from([None, None, 1, 3, 20]),
    weighted=st.booleans(),
    memory=st.sampled_from([None, 1]),
    route=ROUTES,
    more=OPTIONS,
    task=TASKS,
)
def test_every_model_saves_predicts_and_exports(
    tmp_path_factory, seed, counts, shape, noise, copies, dtype, groups, weighted, memory, **drawn
):
    rng, regression = generator(seed), drawn["task"] == "regression"
    images, labels = drawn_set(rng, counts, shape, noise, copies, dtype)
    asked = {"preset": "fast"} | drawn["route"] | drawn["more"]
    asked |= {} if regression else drawn["task"]
    asked |= {"holdout": None} if "recall" in asked and asked.get("holdout") == 0 else {}
    given = {
        "regression": regression,
        "groups": groups and rng.integers(groups, size=len(labels)),
        "sample_weight": np.r_[1, rng.choice([0, 1, 5], len(labels) - 1)] if weighted else None,
    }
    if regression:  # From 0 to 1, as probabilities are.
        labels = np.unique(labels, return_inverse=True)[1] / (len(counts) - 1)
    with warnings.catch_warnings(), patch.dict(presets.PRESETS, SMALL_PRESET), ExitStack() as caps:
        for name, value in SMALL_CAPS.items():
            caps.enter_context(patch(f"patchpool.training.{name}", value))
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", UserWarning)
        try:
            with open_executor(threads=1, memory=memory) as executor:
                trained = train(as_images(images), labels, Options(**asked), executor, **given)
        except PatchPoolError as error:
            assert any(phrase in str(error) for phrase in REFUSALS)
            event("refused")
            return

    if expected := trained.model.record.expected:
        low, high = expected["interval"]
        assert low <= expected["mae" if regression else "accuracy"] <= high
    path = tmp_path_factory.mktemp("any") / "model.safetensors"
    save_model(trained.model, path)
    found = answers(model := load_model(path), images[:8])
    assert not found.failures and np.isfinite(found.scores).all()
    assert_array_equal(found.scores, answers(trained.model, images[:8]).scores)
    export_onnx(model, path.with_suffix(".onnx"))
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    exported = session.run(None, {"pixels": images[:8]})[0]
    assert_allclose(exported, found.scores if regression else found.probabilities, atol=0.03)
