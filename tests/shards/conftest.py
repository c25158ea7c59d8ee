import pytest

from patchpool.shards import open_executor


@pytest.fixture(scope="session")
def start_cluster():
    distributed = pytest.importorskip("distributed")
    return lambda: distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Even with no dashboard, the scheduler serves HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="package")
def cluster(start_cluster):
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture(params=["one thread", "threads", "disk", "dask"])
def options(request):
    if request.param == "dask":
        return {"scheduler": request.getfixturevalue("cluster").scheduler_address}
    return {
        "threads": 1 if request.param == "one thread" else 3,
        "memory": 1 if request.param == "disk" else "1TB",
    }


@pytest.fixture
def executor(options):
    with open_executor(**options) as executor:
        yield executor
