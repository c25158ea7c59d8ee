"""A segmenter's graph gives `predict`'s answer at every pixel, in ONNX Runtime and OpenCV."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from opencv_runs import run_in_opencv
from seeds import generator, shifted

from patchpool import OptionError, PatchPoolSegmenter
from patchpool.export import export_onnx
from patchpool.images import as_images
from patchpool.images.whole import load_whole
from patchpool.model.outlining import outline, probabilities
from patchpool.network.layers import Maps
from patchpool.segmentation import settings

MOST_GAP = 1e-4  # In a probability.
runtimes = pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])


def scenes(count, shape, bands, dtype="uint8", seed=0):
    """Give noisy images of squares in three classes, and their masks of 0, 3 and 7."""
    rng, top = generator(seed), {"uint8": 255, "uint16": 4000, "float32": 1}[dtype]
    cells = rng.integers(0, 3, (count, shape[0] // 9 + 1, shape[1] // 9 + 1))
    classes = cells.repeat(9, 1).repeat(9, 2)[:, : shape[0], : shape[1]]
    shades = generator().permuted(np.tile([[0.2], [0.5], [0.8]], bands), axis=0)
    pixels = shades[classes] + rng.uniform(-0.2, 0.2, (*classes.shape, bands))
    return (pixels * top).astype(dtype), np.uint8([0, 3, 7])[classes]


def trained(count=3, dtype="uint8", **options):
    estimator = PatchPoolSegmenter(holdout=0, n_jobs=1, random_state=shifted(), **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(settings.STEPS, "auto", 12)
        return estimator.fit(*scenes(2, (64, 64), count, dtype)).model_


@pytest.fixture(scope="module")
def model():
    return trained(classes=["ground", "<b>", "划痕"])


def run(runtime, model, frames, path, bgr=False):
    given = frames[..., ::-1] if bgr else frames
    export_onnx(model, path, frame=frames.shape[1:3] if runtime == "opencv" else None, bgr=bgr)
    if runtime == "opencv":
        found = [run_in_opencv(onnx.load(path), frame) for frame in given]
        return [np.concatenate(each) for each in zip(*found, strict=True)]
    return onnxruntime.InferenceSession(str(path)).run(None, {"pixels": given})


def assert_agree(model, frames, chances, decisions):
    assert decisions.shape == frames.shape[:3]
    for frame, own, decided in zip(frames, chances, decisions, strict=True):
        pixels = load_whole(as_images([frame]), model.pixel_format).pixels[0]
        expected = probabilities(model, pixels, Maps())
        np.testing.assert_allclose(own, expected, atol=MOST_GAP)
        is_clear = np.diff(np.sort(expected)[..., -2:])[..., 0] > 2 * MOST_GAP
        assert is_clear.mean() > 0.99
        assert (decided == outline(model, pixels, Maps()).classes)[is_clear].all()


@runtimes
@pytest.mark.parametrize(
    ("shape", "shrink"), [((1, 1), 0), ((3, 70), 0), ((64, 32), 0), ((45, 67), 1), ((131, 9), 3)]
)
def test_any_size_agrees(model, tmp_path, runtime, shape, shrink):
    model = replace(model, encoder=replace(model.encoder, shrink=shrink))
    frames = scenes(2, shape, 3, seed=1)[0]
    assert_agree(model, frames, *run(runtime, model, frames, tmp_path / "m.onnx", bgr=shrink == 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "dtype", "bands"),
    [(1, "uint8", None), (1, "uint16", None), (30, "float32", None), (6, "uint16", (5, 2))],
)
def test_any_bands_and_depth_agree(tmp_path, count, dtype, bands):
    model, frames = trained(count, dtype, bands=bands), scenes(1, (37, 50), count, dtype, 1)[0]
    assert (model.encoder.band_axes is not None) == (count == 30)
    for runtime in ("onnxruntime", "opencv"):
        assert_agree(model, frames, *run(runtime, model, frames, tmp_path / "m.onnx"))
    if dtype == "float32":
        frames = frames.repeat(2, axis=0)
        frames[0, 5, 5, 0] = np.nan
        chances = run("onnxruntime", model, frames, tmp_path / "m.onnx")[0]
        assert np.isnan(chances[0]).all() and np.isfinite(chances[1]).all()


def test_the_metadata_reads_the_answers_and_cuts_tiles(model, tmp_path):
    export_onnx(model, path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    about = json.loads((tmp_path / "m.onnx.json").read_text("utf-8"))
    assert about == {each.key: json.loads(each.value) for each in onnx.load(path).metadata_props}
    assert (about["classes"], about["values"]) == (["ground", "<b>", "划痕"], [0, 3, 7])
    assert [tuple(bytes.fromhex(c[1:])) for c in about["colours"]] == [*model.task.legend.palette]

    session, unit, reach = onnxruntime.InferenceSession(str(path)), about["unit"], about["reach"]
    frames = scenes(1, (20, 2 * reach + 5 * unit), 3)[0]
    whole, tile = (
        session.run(["probabilities"], {"pixels": each})[0]
        for each in (frames, frames[:, :, unit:-unit])
    )
    inner = whole[:, :, unit + reach : -unit - reach]
    np.testing.assert_allclose(tile[:, :, reach:-reach], inner, atol=MOST_GAP)


@pytest.mark.parametrize("rule", [{"min_area": 9}, {"split_touching": True}])
def test_it_warns_of_rules_that_are_not_in_the_graph(model, tmp_path, rule):
    with pytest.warns(UserWarning, match="`min_area` and `split_touching` are not in it"):
        export_onnx(replace(model, task=model.task.with_measuring(**rule)), tmp_path / "m.onnx")


def test_it_has_no_heat_map(model, tmp_path):
    with pytest.raises(OptionError, match="does not apply to a segmenter"):
        export_onnx(model, tmp_path / "m.onnx", heat_map=True)
    assert not list(tmp_path.iterdir())
