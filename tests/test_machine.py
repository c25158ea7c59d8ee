"""Numba's cache and settings, joblib's workers, and scikit-learn's tools."""

import os
import subprocess
import sys

import joblib
import numpy as np
import zarr
from seeds import shifted
from sklearn.model_selection import cross_val_score
from synthetic import SMALL, stripes

from patchpool import PatchPoolClassifier, as_images
from patchpool.shards.limits import count_threads, default_memory


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_an_emptied_cache_file_is_a_miss(tmp_path):
    code = "import numpy as np; from patchpool.images.bands import luma; "
    code += "print(luma(np.full((1, 1, 1, 3), 7, 'u1')).item())"
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "7\n"
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(b"")
        assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "7\n"
        assert file.stat().st_size


def test_turning_the_compiler_off_gets_a_clear_message():
    code = "import sys, patchpool.cli; sys.exit(patchpool.cli.run(['demo']))"
    found = python(code, NUMBA_DISABLE_JIT="1")
    assert found.returncode == 1 and "Unset NUMBA_DISABLE_JIT" in found.stderr
    assert "Traceback" not in found.stderr


def test_joblibs_workers_share_the_cores_and_the_memory():
    cores, memory = count_threads(None), default_memory()
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        calls = [joblib.delayed(count_threads)(None), joblib.delayed(default_memory)()]
        threads, budget = joblib.Parallel(2)(calls)
    assert threads == 1 and abs(budget - memory / cores) <= 1


def test_zarr_and_unknown_answers_in_cross_validation():
    images, labels = stripes(8, 2)
    classifier = PatchPoolClassifier(**SMALL, holdout=0, min_confidence=0.6, random_state=shifted())
    numbers = np.arange(len(labels)) % 2
    scores = cross_val_score(
        classifier,
        as_images(zarr.array(images)),
        numbers,
        cv=2,
        scoring="accuracy",
        error_score="raise",
    )
    assert scores.min() > 0.7
    classifier.fit(images, numbers).set_params(min_confidence=1)
    assert set(classifier.predict(images)) == {-1}
