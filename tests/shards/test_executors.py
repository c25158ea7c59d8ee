"""What every executor must do alike."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from shards import functions

from patchpool import progress
from patchpool.shards import open_executor

METHODS = {
    "store": lambda executor, seeds, **kw: executor.store(functions.make_logged, seeds, **kw),
    "stream": lambda executor, seeds, **kw: list(
        executor.stream(functions.make_logged, seeds, **kw)
    ),
    "total": lambda executor, seeds, **kw: executor.total(functions.add_logged, seeds, **kw),
}


def expected_total(seeds):
    return functions.sum_by_halves([functions.make(seed)["x"] for seed in seeds])


@pytest.mark.parametrize("count", [1, 13])
def test_totals_are_bit_identical(executor, count):
    shards = executor.store(functions.make, range(count))
    values, terms = executor.total(functions.weigh, shards)
    assert (len(shards), shards.nbytes, terms) == (count, 400 * count, count)
    assert_array_equal(values, expected_total(range(count)))


def test_views_of_views(executor):
    shards = executor.store(functions.make, range(9))
    view = shards.select([8, 0, 7, 1, 6, 2]).select(np.array([5, 0, 1, 2, 2]))
    assert view.nbytes == 5 * 400
    assert_array_equal(executor.total(functions.weigh, view)[0], expected_total([2, 8, 0, 7, 7]))
    view.release()
    assert executor.total(functions.weigh, shards)[1] == 9
    view = shards.select([0])
    shards.release()
    with pytest.raises(RuntimeError, match="released"):
        executor.total(functions.weigh, view)


def test_arrays_come_back_equal_and_ready_for_kernels(executor):
    shards = executor.store(functions.make_awkward, [0, 1])
    for seed, shard in zip([0, 1], executor.stream(functions.describe, shards), strict=True):
        for name, expected in functions.make_awkward(seed).items():
            array, is_ready = shard[name]
            assert_array_equal(array, expected, strict=True)
            assert is_ready


def test_stream_passes_arguments_untouched_and_in_order(executor):
    items = [(len, [index]) for index in range(7)]  # To Dask, these look like tasks.
    first = executor.store(functions.make, range(7))
    second = executor.store(functions.scale, first, factor=2)
    results = list(executor.stream(functions.echo, second, items, first, function=1, workers=2))
    assert [arguments[1] for arguments, _ in results] == items
    for (doubled, _, plain), shared in results:
        assert_array_equal(doubled["x"], 2 * plain["x"])
        assert shared == {"function": 1, "workers": 2}


def test_no_shards(executor):
    shards = executor.store(functions.make, [])
    assert list(executor.stream(functions.echo, shards)) == []
    with pytest.raises(ValueError, match="no shards"):
        executor.total(functions.weigh, shards)


def test_stream_looks_only_a_little_ahead(executor, tmp_path):
    results = executor.stream(functions.make_logged, range(100), log=tmp_path)
    next(results)
    time.sleep(0.1)
    results.close()
    assert max(functions.calls(tmp_path)) < 6


@pytest.mark.parametrize("method", METHODS)
def test_an_error_propagates_as_itself(executor, method, tmp_path):
    with pytest.raises(KeyError, match="2"):
        METHODS[method](executor, range(4), log=tmp_path, fail_at=2)


@pytest.mark.parametrize("method", METHODS)
def test_progress_reaches_the_total(executor, method, tmp_path):
    amounts = {}

    class Recorder(progress.Listener):
        @contextmanager
        def task(self, label, total):
            yield amounts.setdefault((label, total), []).append

    with progress.listening(Recorder()):
        METHODS[method](executor, range(5), log=tmp_path, label="Working")
    assert {task: sum(done) for task, done in amounts.items()} == {("Working", 5): 5}


@pytest.mark.parametrize("method", ["store", "stream"])
def test_ctrl_c_drops_queued_shards(executor, method, tmp_path):
    def interrupt_once_started():
        while not any(tmp_path.iterdir()):
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt_once_started, daemon=True).start()
            METHODS[method](executor, range(60), log=tmp_path, pause=0.05)
    finally:
        signal.signal(signal.SIGINT, previous)
    executor.total(functions.process, range(6))  # Queues behind anything left over.
    assert len(functions.calls(tmp_path)) < 50


def test_concurrent_callers(executor):
    def run(count):
        return executor.total(functions.weigh, executor.store(functions.make, range(count)))[0]

    with ThreadPoolExecutor(3) as callers:
        for count, result in enumerate(callers.map(run, range(4, 8)), 4):
            assert_array_equal(result, expected_total(range(count)))


def test_functions_see_one_blas_thread(executor):
    assert all(seen <= {1} for seen in executor.stream(functions.blas_threads, range(3)))


def test_resuming_computes_only_what_is_missing_or_damaged(options, tmp_path):
    log, work_dir = tmp_path / "log", tmp_path / "new" / "work"
    log.mkdir()
    with pytest.raises(KeyboardInterrupt), open_executor(**options, work_dir=work_dir) as executor:
        executor.store(functions.make_logged, range(6), key="a", log=log)
        raise KeyboardInterrupt
    assert functions.calls(log) == list(range(6))
    missing, cut, flipped, emptied, *_ = sorted(work_dir.iterdir())
    missing.unlink()
    cut.write_bytes(cut.read_bytes()[:-9])
    content = bytearray(flipped.read_bytes())
    content[100] ^= 1
    flipped.write_bytes(content)
    emptied.write_bytes(b"")
    (work_dir / "notes.shard").write_text("not ours")

    with open_executor(**options, work_dir=work_dir) as executor:
        shards = executor.store(functions.make_logged, range(6), key="a", log=log)
        assert functions.calls(log) == [0, 1, 2, 3]
        assert_array_equal(executor.total(functions.weigh, shards)[0], expected_total(range(6)))
        executor.store(functions.make_logged, range(6), key="../b", log=log)
        assert functions.calls(log) == list(range(6))
    assert [path.name for path in work_dir.iterdir()] == ["notes.shard"]
