import hashlib
import json
import os
import pickle
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from engine import answers, assert_same_arrays
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.errors import DataError, ModelFileError
from patchpool.model.head import Head
from patchpool.model.storage import FORMAT_VERSION, MAX_MODEL_BYTES, load_model, save_model

IMAGES, LABELS = stripes(12)
REFUSALS = "damaged|not a patchpool model|newer patchpool"


@pytest.fixture(scope="module")
def models():
    return {
        "paper": fit(IMAGES, np.arange(36) % 3, preset="paper", atoms=6, features=20).model,
        "threshold": fit(IMAGES, LABELS, positive="class 1", recall=0.9, **SMALL).model,
        "regressor": fit(IMAGES, np.arange(36) % 3 / 2, regression=True, **SMALL).model,
    }


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.safetensors"


@pytest.fixture(scope="module")
def contents(models, path):
    return {name: save_model(model, path) or path.read_bytes() for name, model in models.items()}


def unseal(content):
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    record = json.loads(header["__metadata__"]["patchpool"])
    del record["checksum"]
    return record, safetensors.numpy.load(content)


def seal(record, arrays):
    """Write a file as docs/model-format.md describes it."""
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    text = json.dumps(record | {"checksum": digest.hexdigest()})
    return safetensors.numpy.save(arrays, {"patchpool": text})


@pytest.mark.parametrize("name", ["paper", "threshold", "regressor"])
def test_a_round_trip_changes_nothing(models, contents, name, path):
    path.write_bytes(seal(*unseal(contents[name])))
    model, loaded = models[name], load_model(path)
    assert_same_arrays(loaded, model)
    for part in ("scores", "probabilities", "decisions", "novelty"):
        assert_array_equal(*(getattr(answers(each, IMAGES), part) for each in (loaded, model)))
    assert_array_equal(
        *(getattr(each.task, "classes", ()) for each in (loaded, model)), strict=True
    )
    assert (loaded.task.threshold, loaded.record) == (model.task.threshold, model.record)
    save_model(loaded, path)
    assert path.read_bytes() == contents[name]


def test_arrays_that_are_not_contiguous_keep_their_values(models, path):
    model = models["paper"]
    save_model(
        replace(model, head=replace(model.head, weights=np.asfortranarray(model.head.weights))),
        path,
    )
    assert_same_arrays(load_model(path), model)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_permissions_are_ordinary_and_an_older_files_are_kept(models, tmp_path):
    path, ordinary = tmp_path / "model", tmp_path / "ordinary"
    ordinary.touch()
    save_model(models["paper"], path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    save_model(models["regressor"], path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), DataError)],
)
def test_a_failed_write_leaves_the_older_model(models, tmp_path, monkeypatch, failure, raised):
    path, write = tmp_path / "model", Path.write_bytes
    save_model(models["paper"], path)

    def write_half(target, content):
        write(target, content[: len(content) // 2])
        raise failure

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(raised):
        save_model(models["regressor"], path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_arrays(load_model(path), models["paper"])


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"label,path\n" * 20,
        pickle.dumps({"weights": [1, 2]}),
        safetensors.numpy.save({"weights": np.ones(3)}),
        safetensors.numpy.save({"weights": np.ones(3)}, {"format": "pt"}),
    ],
    ids=["empty", "text", "pickle", "safetensors", "with metadata"],
)
def test_a_foreign_file_is_called_foreign(content, path):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=r"model\.safetensors is .*not a patchpool model"):
        load_model(path)


def test_missing_newer_and_oversized_files_are_called_so(contents, tmp_path):
    path = tmp_path / "model"
    for unreadable in (path, tmp_path):
        with pytest.raises(ModelFileError, match="Cannot read"):
            load_model(unreadable)
    path.write_bytes(seal({"version": FORMAT_VERSION + 1}, {"unknown": np.ones(1)}))
    with pytest.raises(ModelFileError, match="newer patchpool"):
        load_model(path)
    os.truncate(path, MAX_MODEL_BYTES + 1)
    with pytest.raises(ModelFileError, match="larger than"):
        load_model(path)


@given(st.data())
def test_a_truncated_file_or_a_changed_value_is_called_damaged(contents, path, data):
    content = bytearray(contents["paper"])
    if data.draw(st.booleans()):
        del content[data.draw(st.integers(40, len(content) - 1)) :]
    else:
        start = 8 + int.from_bytes(content[:8], "little")
        content[data.draw(st.integers(start, len(content) - 1))] ^= 1
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match="damaged"):
        load_model(path)


@settings(max_examples=400)
@given(seed=st.integers(0, 2**32), removed=st.integers(0, 3), added=st.binary(max_size=3))
def test_any_damage_to_the_header_is_harmless_or_refused(
    models, contents, path, seed, removed, added
):
    content = contents["threshold"]
    at = generator(seed).integers(8 + int.from_bytes(content[:8], "little"))
    added = added.ljust(removed) if seed % 2 else added
    path.write_bytes(content[:at] + added + content[at + removed :])
    try:
        loaded = load_model(path)
    except ModelFileError as error:
        assert any(words in str(error) for words in REFUSALS.split("|"))
        assert str(path) in str(error)
    else:
        save_model(loaded, path)
        assert path.read_bytes() == content


def places(value, trail=()):
    """The keys that lead to each part of a record."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*trail, key)
            yield from places(value[key], (*trail, key))


def assert_runs_or_is_refused(path, what):
    try:
        model = load_model(path)
    except ModelFileError as error:
        assert any(words in str(error) for words in REFUSALS.split("|")), what
    else:
        size = model.pixel_format
        scores = model.head.scores(model.encoder(np.ones((1, size.height, size.width, size.bands))))
        assert scores.shape == (1, len(model.head.bias)), what
        assert np.isfinite(scores).all(), what
        if model.task.kind == "classifier":
            assert model.task.answer(scores)[1][0] < len(model.task.classes), what


@pytest.mark.parametrize("name", ["paper", "threshold"])
def test_wrong_settings_under_a_right_checksum_run_or_are_refused(contents, path, name):
    record, arrays = unseal(contents[name])
    record["summary"] |= {"history": [], "expected": {}}
    for *trail, key in list(places(record)):
        parent = record
        for step in trail:
            parent = parent[step]
        original = parent[key]
        for parent[key] in (None, -1, 0, 9, 0.5, float("nan"), "text", [], {}):
            path.write_bytes(seal(record, arrays))
            assert_runs_or_is_refused(path, (trail, key, parent[key]))
        parent[key] = original


@pytest.mark.parametrize("name", ["paper", "threshold"])
def test_wrong_arrays_under_a_right_checksum_run_or_are_refused(contents, path, name):
    record, arrays = unseal(contents[name])
    for key, array in arrays.items():
        others = {each: value for each, value in arrays.items() if each != key}
        extreme = np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max
        wrongs = [array[:0], array[1:], array[None], array[..., 0], np.full_like(array, extreme)]
        for number, wrong in enumerate([*wrongs, array.astype(np.float64), None]):
            changed = {} if wrong is None else {key: np.array(wrong, order="C")}
            path.write_bytes(seal(record, others | changed))
            assert_runs_or_is_refused(path, (key, number))


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(-25, 25))
def test_narrowed_weights_take_a_byte_and_others_lose_nothing(models, seed, power):
    model, rng = models["threshold"], generator(seed)
    shape = model.head.weights.shape
    weights = rng.normal(size=shape) * 10.0 ** rng.uniform(power - 3, power, (shape[0], 1))
    weights[0] = 0
    whole = replace(model.head, weights=weights.astype(np.float32))
    narrow, largest = whole.narrowed(), np.abs(weights).max(axis=1, keepdims=True)
    assert (np.abs(narrow.weights - weights) <= largest / 250 + 1e-22).all()
    for head, dtype in ((narrow, np.int8), (whole, np.float32)):
        record, arrays = head.stored()
        assert arrays["head.weights"].dtype == dtype
        assert_array_equal(Head.load(record, arrays, model.encoder).weights, head.weights)


def test_a_new_classifier_is_narrow_and_a_regressor_is_not(contents):
    types = {name: unseal(each)[1]["head.weights"].dtype for name, each in contents.items()}
    assert types == {"paper": np.int8, "threshold": np.int8, "regressor": np.float32}
