import os
import socket
import sys
import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from seeds import generator
from shards import functions

from patchpool.errors import OptionError, PatchPoolError
from patchpool.shards import open_executor

distributed = pytest.importorskip("distributed")

from patchpool.shards.cluster import bundle_size, choose_workers, group_shards  # noqa: E402


def test_workers_share_the_shards_and_only_weights_and_sums_travel(cluster):
    weights = np.ones(10_000)
    with open_executor(scheduler=cluster.scheduler_address) as executor:
        shards = executor.store(functions.make, range(20), size=len(weights))
        (processes,) = executor.total(functions.process, shards)
        assert list(Counter(processes).values()) == [10, 10]
        before = executor.bytes_sent
        executor.total(functions.weigh, shards, weights=weights)
        assert executor.bytes_sent - before == pytest.approx(4 * weights.nbytes, rel=0.02)


def test_many_shards_share_few_tasks_and_keep_their_order(cluster):
    order = generator(0).permutation(300)
    with (
        distributed.Client(cluster, set_as_default=False) as client,
        open_executor(scheduler=client) as executor,
    ):
        shards = executor.store(functions.make, range(300))
        assert len({piece.bundle for piece in shards.pieces()}) <= 12
        doubled = executor.store(functions.scale, shards.select(order), factor=2)
        shards.release()
        for seed, ((shard,), _) in zip(
            order, executor.stream(functions.echo, doubled), strict=True
        ):
            assert_array_equal(shard["x"], 2 * functions.make(seed)["x"])
        expected = functions.sum_by_halves([2 * functions.make(seed)["x"] for seed in order])
        assert_array_equal(executor.total(functions.weigh, doubled)[0], expected)


def test_large_shards_are_not_bundled():
    assert [bundle_size(10_000, 2, nbytes) for nbytes in (0, 2**24, 2**30)] == [32, 4, 1]


def test_a_client_is_used_only_if_given_and_is_left_open(cluster):
    with distributed.Client(cluster) as client:
        with open_executor() as executor:
            assert executor.total(functions.process, [0]) == ([os.getpid()],)
        with open_executor(scheduler=client) as executor:
            assert executor.total(functions.process, [0]) != ([os.getpid()],)
        assert client.submit(abs, -1).result() == 1


def test_closing_frees_the_workers_memory(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        with open_executor(scheduler=client) as executor:
            shards = executor.store(functions.make, range(4))
            assert sum(map(len, client.has_what().values())) >= len(shards)
        for _ in range(500):
            if not any(client.has_what().values()):
                return
            time.sleep(0.01)
        pytest.fail(f"The workers still hold {client.has_what()}")


def test_a_worker_lost_in_mid_pass_changes_nothing(start_cluster, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()
    expected = functions.sum_by_halves([3 * functions.make(seed)["x"] for seed in range(8)])
    with start_cluster() as cluster, open_executor(scheduler=cluster.scheduler_address) as executor:
        source = executor.store(functions.make, range(8))
        shards = executor.store(functions.scale, source, factor=3)
        source.release()
        for _ in range(2):
            values, _ = executor.total(functions.weigh_or_die, shards, range(8), fuse=fuse)
            assert_array_equal(values, expected)
            assert not fuse.exists()


def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("patchpool.shards.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(OptionError, match=f"Cannot reach a Dask scheduler at {address}"):
            open_executor(scheduler=address)


@pytest.mark.parametrize("scheduler", ["", 8786])
def test_a_scheduler_must_be_an_address_or_a_client(scheduler):
    with pytest.raises(OptionError, match="address or a Dask client"):
        open_executor(scheduler=scheduler)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(PatchPoolError, match=r"pip install '\.\[dask\]'"):
        open_executor(scheduler="unused")


def test_shards_are_dealt_by_thread_count_and_orphans_go_to_idle_workers():
    assert choose_workers([None] * 6, {"a": 2, "b": 1}) == list("aaaabb")
    assert choose_workers(list("aaxx"), {"a": 1, "b": 1}) == list("aabb")
    assert choose_workers(list("abxx"), {"a": 1, "b": 1}) == list("abab")


def test_tasks_are_one_a_thread_unless_too_large():
    threads = {"a": 2, "b": 1}
    assert group_shards(list("aaaabb"), [1] * 6, threads) == [[0, 1], [2, 3], [4, 5]]
    assert group_shards(list("bb"), [2**30] * 2, threads) == [[0], [1]]
