import pytest

from patchpool.errors import OptionError
from patchpool.shards import limits, open_executor


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with 8 cores, whose control group files the test writes."""
    monkeypatch.setattr(limits, "available_threads", lambda: 8)
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    limits._container_cores.cache_clear()
    yield tmp_path
    limits._container_cores.cache_clear()


@pytest.mark.parametrize(
    ("given", "expected"),
    [("4GB", 4 * 10**9), ("512MiB", 2**29), (" 1.5 g", 15 * 10**8), ("100", 100), (2e9, 2 * 10**9)],
)
def test_memory_sizes(given, expected):
    assert open_executor(memory=given).memory == expected


@pytest.mark.parametrize("given", ["", "lots", "-1GB", "0GB", "4iB", 0, True, float("nan"), [1]])
def test_bad_memory(given):
    with pytest.raises(OptionError, match="such as 4GB"):
        open_executor(memory=given)


@pytest.mark.parametrize(("given", "expected"), [(None, 8), (-1, 8), (-2, 7), (-99, 1), (12, 12)])
def test_thread_counts(machine, given, expected):
    assert open_executor(threads=given).threads == expected


@pytest.mark.parametrize("given", [0, 1.5, "2"])
def test_bad_thread_counts(given):
    with pytest.raises(OptionError, match="threads"):
        open_executor(threads=given)


VERSION_2 = {
    "membership": "0::/pod/job\n",
    "pod/job/memory.max": "max\n",
    "pod/job/cpu.max": "max 100000\n",
    "pod/memory.max": "1000000\n",
    "pod/cpu.max": "250000 100000\n",
}
VERSION_1 = {
    "membership": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
    "memory/memory.limit_in_bytes": "1000000\n",
    "cpu/cpu.cfs_quota_us": "250000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_defaults_respect_a_container(machine, files):
    for name, text in files.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(text)
    executor = open_executor()
    assert (executor.threads, executor.memory) == (3, 700_000)
