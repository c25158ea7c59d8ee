from concurrent.futures import ThreadPoolExecutor
from threading import local

import pytest
from shards.functions import blas_threads
from threadpoolctl import threadpool_limits

from patchpool.shards import blas, open_executor


def test_the_last_thread_to_leave_restores_the_setting():
    if not blas_threads():
        pytest.skip("this BLAS has no thread setting")
    first, second = open_executor(), open_executor()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        assert other.submit(blas_threads).result() == {1}
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_a_setting_kept_per_thread_reaches_the_pool(monkeypatch):
    class Mkl(local):
        internal_api = "mkl"
        num_threads = 4

        def set_num_threads(self, threads):
            self.num_threads = threads

    library = Mkl()
    monkeypatch.setattr(blas, "_libraries", lambda _: [library])
    monkeypatch.setattr(blas.blas_limit, "_needs_every_thread", False)
    with open_executor(threads=2) as executor:
        assert set(executor.stream(lambda _: library.num_threads, range(4))) == {1}
    assert set(executor.stream(lambda _: library.num_threads, range(4))) == {4}
