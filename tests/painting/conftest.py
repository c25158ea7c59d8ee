import pytest

from patchpool.painting import tutor
from patchpool.segmentation import settings


@pytest.fixture(autouse=True)
def _brief_learning(monkeypatch):
    monkeypatch.setattr(tutor, "BURSTS", (24, 12))
    monkeypatch.setattr(tutor, "GROWN", 0)
    monkeypatch.setattr(settings, "STEPS", {"fast": 40})
