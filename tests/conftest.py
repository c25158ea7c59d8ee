import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from seeds import SHIFT_VARIABLE

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--seed-shift", type=int, default=0, help="Move every seed in the tests.")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if shift := config.getoption("--seed-shift"):
        os.environ[SHIFT_VARIABLE] = str(shift)
        settings.register_profile("shifted", settings.get_profile("quick"), derandomize=False)
        settings.load_profile("shifted")
        config.option.hypothesis_seed = str(shift)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the sample data is not beside the checkout, in ../shared/data")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as tool:
        yield tool.chromium.launch(executable_path=path)
