import pytest

from patchpool.painting import tutor
from patchpool.segmentation import learning, settings
from patchpool.shards import open_executor


@pytest.fixture(autouse=True)
def _brief_learning(monkeypatch):
    monkeypatch.setattr(tutor, "BURSTS", (24, 12))
    monkeypatch.setattr(tutor, "GROWN", 0)
    monkeypatch.setattr(learning, "_SAMPLED_CROPS", 24)
    monkeypatch.setattr(learning, "_PATCHES", 1000)
    monkeypatch.setattr(settings, "STEPS", {"fast": 40})
    with open_executor(threads=1):  # As in the command, it holds BLAS to one thread.
        yield
