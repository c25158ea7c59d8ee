"""One seed gives one model, wherever the work is done and however often it is interrupted."""

import itertools
import os

import numpy as np
import psutil
import pytest
from engine import assert_same_arrays
from synthetic import stripes, tagged

from patchpool.datasets import image_set
from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.images import as_images
from patchpool.model.storage import save_model
from patchpool.shards import open_executor
from patchpool.training.options import Options
from patchpool.training.pipeline import train

IMAGES, LABELS = stripes(50, shape=(16, 16, 3), noise=80)
_SMALL = {"atoms": 8, "start_atoms": 16, "features": 16, "size": 16}
RECIPES = {
    # A large penalty needs few passes, each of which is slow on a cluster.
    "paper": {"preset": "paper", "penalty": 1, **_SMALL},
    "searched": _SMALL,
    "default": {},
    "sampled": {"pooling": "pyramid", "atoms": 8, "size": 16, "penalty": 30, "sample": 100},
}


def run(executor, recipe, images=IMAGES, **options):
    return train(as_images(images), LABELS, Options(**RECIPES[recipe] | options), executor).model


@pytest.fixture(scope="module")
def expected():
    with open_executor(threads=1) as executor:
        return {recipe: run(executor, recipe) for recipe in RECIPES}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("threads", "memory"), [(2, "1TB"), (3, "1TB"), (2, 1)])
def test_threads_and_disk_change_no_byte(expected, recipe, threads, memory, tmp_path):
    with open_executor(threads=threads, memory=memory) as executor:
        model = run(executor, recipe)
        assert (executor.bytes_read > 0) == (memory == 1)
    assert_same_arrays(model, expected[recipe])
    save_model(model, tmp_path / "found")
    save_model(expected[recipe], tmp_path / "expected")
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()


def test_another_seed_gives_another_model(expected):
    with open_executor() as executor:
        model = run(executor, "paper", seed=1)
    atoms = (each.encoder.extractor.banks[0].atoms for each in (model, expected["paper"]))
    assert not np.array_equal(*atoms)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("recipe", ["paper", "sampled", "default"])
def test_a_cluster_gives_the_same_arrays(expected, client, recipe):
    with open_executor(scheduler=client) as executor:
        assert_same_arrays(run(executor, recipe), expected[recipe])
        assert executor.bytes_sent > 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model finds")
def test_a_cluster_gives_the_same_model_of_tags(client):
    images, tags = tagged(100)
    labels = TagMatrix.of(np.c_[tags, np.where(tags, tags[::-1], np.nan)])
    options = Options(atoms=16, symmetry="none", penalty=1.0, holdout=0.2)
    with open_executor(threads=1) as here, open_executor(scheduler=client) as there:
        models = [train(as_images(images), labels, options, each).model for each in (here, there)]
    assert_same_arrays(*models)


def test_losing_a_worker_in_mid_run_changes_nothing(expected, client, monkeypatch):
    worker = psutil.Process(min(client.run(os.getpid).values()))
    with open_executor(scheduler=client) as executor:
        total, passes = executor.total, itertools.count()

        def total_with_a_loss(*arguments, **shared):
            if next(passes) == 5:
                worker.kill()
            return total(*arguments, **shared)

        monkeypatch.setattr(executor, "total", total_with_a_loss)
        assert_same_arrays(run(executor, "paper"), expected["paper"])
    assert worker.pid not in client.run(os.getpid, on_error="ignore").values()


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """The work folder of a run that was stopped after its last encoding."""

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("patchpool.training.pipeline.fit_and_calibrate", interrupt)
        with open_executor(work_dir=tmp_path) as executor:
            run(executor, "paper")
    assert any(tmp_path.iterdir())
    return tmp_path


def test_a_resumed_run_encodes_nothing_again(expected, interrupted, monkeypatch):
    monkeypatch.setattr(image_set, "_cells", lambda *_, **__: pytest.fail("It encoded again"))
    with open_executor(work_dir=interrupted) as executor:
        assert_same_arrays(run(executor, "paper"), expected["paper"])
    assert not any(interrupted.iterdir())


@pytest.mark.parametrize("change", ["one held-out image", "seed", "grid"])
def test_shards_of_other_images_or_settings_are_not_reused(interrupted, change):
    images, options = IMAGES.copy(), {"seed": {"seed": 1}, "grid": {"grid": 3}}.get(change, {})
    with open_executor() as executor:
        if not options:  # This leaves the atoms as they were, so only the pixels tell.
            first = train(as_images(images), LABELS, Options(**RECIPES["paper"]), executor)
            images[first.held_out.rows[0]] //= 2
        fresh = run(executor, "paper", images, **options)
    with open_executor(work_dir=interrupted) as executor:
        assert_same_arrays(run(executor, "paper", images, **options), fresh)
