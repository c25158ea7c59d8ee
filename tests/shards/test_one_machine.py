import errno
import os
import subprocess
import sys
import tempfile
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from shards import functions

from patchpool.errors import DataError
from patchpool.shards import checkpoints, open_executor, scratch


def run_python(code, *arguments):
    prelude = "import os, sys, numpy as np; from patchpool.shards import open_executor\n"
    command = [sys.executable, "-c", prelude + code, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout


def test_one_shard_needs_no_threads_and_no_heavy_imports():
    code = """
import threading
with open_executor(threads=2) as executor:
    print(*executor.stream(abs, [-3]), threading.active_count())
print(*{"dask", "numba", "psutil", "sklearn"} & set(sys.modules))
"""
    assert run_python(code).split() == ["3", "1"]


def test_memory_stays_within_the_budget_and_is_reused(tmp_path):
    code = """
import psutil
resident = lambda: psutil.Process().memory_info().rss
with open_executor(threads=2, memory=2 * resident() + 50_000_000, work_dir=sys.argv[1]) as executor:
    for _ in range(2):
        executor.bytes_read = 0
        count = executor.memory // 10**6
        shards = executor.store(lambda _: {"x": np.ones(10**6, np.uint8)}, range(count))
        assert executor.total(lambda shard: (shard["x"].sum(),), shards) == (shards.nbytes,)
        assert resident() < executor.memory
        assert 0 < executor.bytes_read < 0.8 * shards.nbytes
        shards.release()
"""
    run_python(code, tmp_path)


def test_an_error_on_a_pool_thread_stops_the_others():
    started = []

    def fail_in_pool(index):
        started.append(index)
        if threading.current_thread() is not threading.main_thread():
            raise KeyError(index)
        time.sleep(0.01)
        return (1,)

    with pytest.raises(KeyError), open_executor(threads=2) as executor:
        executor.total(fail_in_pool, range(200))
    assert len(started) < 200


def test_objects_are_refused():
    with pytest.raises(TypeError, match="'x'"), open_executor() as executor:
        executor.store(lambda _: {"x": np.array([None])}, [0])


def test_scratch_files_go_on_release_collection_and_error(tmp_path):
    with pytest.raises(KeyError), open_executor(threads=1, memory=1, work_dir=tmp_path) as executor:
        stores = [executor.store(functions.make, range(2)) for _ in range(3)]
        executor.total(functions.weigh, stores[0])
        assert executor.bytes_read == 800
        unfinished = executor.stream(functions.weigh, stores[0])
        next(unfinished)
        stores[0].release()
        assert len(list(tmp_path.rglob("*.shard"))) == 4
        del stores[1]
        assert len(list(tmp_path.rglob("*.shard"))) == 2
        raise KeyError
    assert not any(tmp_path.iterdir())


def test_a_cut_scratch_file_is_a_clear_error(tmp_path):
    with open_executor(memory=1, work_dir=tmp_path) as executor:
        shards = executor.store(functions.make, [0])
        os.truncate(next(tmp_path.rglob("*.shard")), 100)
        with pytest.raises(DataError, match="cut short"):
            executor.total(functions.weigh, shards)


def test_runs_may_share_a_work_folder(tmp_path):
    with open_executor(memory=1, work_dir=tmp_path) as slow:
        shards = slow.store(functions.make, range(3), key="same")
        with open_executor(memory=1, work_dir=tmp_path) as quick:
            quick.store(pytest.fail, range(3), key="same")
        assert slow.total(functions.weigh, shards)[1] == 3
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_the_next_run_removes_a_killed_runs_scratch(tmp_path):
    code = """
executor = open_executor(memory=1, work_dir=sys.argv[1])
shards = executor.store(lambda _: {"x": np.ones(3)}, [0])
os._exit(0)
"""
    run_python(code, tmp_path)
    assert any(tmp_path.iterdir())
    with open_executor(memory=1, work_dir=tmp_path) as executor:
        executor.store(functions.make, [0])
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes_and_leaves_the_parents_files(tmp_path):
    code = """
with open_executor(threads=2, memory=1, work_dir=sys.argv[1]) as executor:
    shards = executor.store(lambda i: {"x": np.array(i)}, range(5), key="a")
    if is_parent := os.fork():
        os.wait()
    print(sum(executor.stream(lambda shard: shard["x"], shards)), len(os.listdir(sys.argv[1])))
"""
    assert run_python(code, tmp_path).splitlines() == ["10 6", "10 6"]


@pytest.mark.parametrize(("module", "key"), [(scratch, None), (checkpoints, "a")])
def test_a_full_disk_is_a_clear_error(tmp_path, monkeypatch, module, key):
    def fill_disk(path, arrays):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(module, "write_shard", fill_disk)
    with (
        pytest.raises(DataError, match="No space left"),
        open_executor(memory=1, work_dir=tmp_path) as executor,
    ):
        executor.store(functions.make, range(3), key=key)
    assert not any(tmp_path.iterdir())


def test_an_unusable_work_folder_is_reported_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="work folder"):
        open_executor(work_dir=tmp_path / "file")


@pytest.mark.parametrize(("kind", "is_used"), [("ext4", True), ("tmpfs", False)])
def test_scratch_avoids_a_temporary_folder_in_memory(tmp_path, monkeypatch, kind, is_used):
    mount = SimpleNamespace(mountpoint=str(tmp_path), fstype=kind)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_executor(memory=1) as executor:
        executor.store(functions.make, [0])
        assert any(tmp_path.iterdir()) == is_used
