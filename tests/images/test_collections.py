"""Images as a lazy sequence: what it accepts, and where it can be used."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from image_files import format_of, loaded, noise, save, zip_tree
from PIL import Image
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, train_test_split

from patchpool.datasets import find_images
from patchpool.errors import DataError
from patchpool.images import Images, as_images, collection, load_pixels

PIXELS = noise(40, 16, 16, 3)
KINDS = ["array", "memmap", "zarr", "dask", "list", "objects", "series", "pillow", "zip"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    for number, image in enumerate(PIXELS):
        save(folder / "files" / f"{number:02}.png", image)
    zip_tree(folder / "files", folder / "all.zip")
    np.save(folder / "all.npy", PIXELS)
    return folder


@pytest.fixture(scope="module", params=KINDS)
def images(request, folder):
    paths = sorted((folder / "files").iterdir())
    makers = {
        "array": lambda: PIXELS,
        "memmap": lambda: np.load(folder / "all.npy", mmap_mode="r"),
        "zarr": lambda: pytest.importorskip("zarr").create_array(
            folder / "all.zarr", data=PIXELS, chunks=(4, 16, 16, 3)
        ),
        "dask": lambda: pytest.importorskip("dask.array").from_array(
            PIXELS, chunks=(4, -1, -1, -1)
        ),
        "list": lambda: list(PIXELS),
        "objects": lambda: np.array(paths, dtype=object),
        "series": lambda: pd.Series(map(str, paths), index=range(100, 60, -1)),
        "pillow": lambda: tuple(map(Image.open, paths)),
        "zip": lambda: find_images([folder / "all.zip"]),
    }
    return as_images(makers[request.param]())


def test_indexing_follows_numpy(images):
    np.testing.assert_array_equal(images[np.int64(-2)], PIXELS[-2])
    for key in (slice(3, 9), slice(None, None, -7), [5, -1, 5, 0], np.arange(40) % 9 == 0):
        np.testing.assert_array_equal(list(images[key]), PIXELS[key])
        np.testing.assert_array_equal(images[key][[1]][0], PIXELS[key][1])
        assert images[key].names == np.array(images.names)[key].tolist()
    assert loaded(images[[]], format_of(PIXELS)).shape == (0, 16, 16, 3)
    for key in (40, [40], [0.5], [True], (0, 1)):
        with pytest.raises(IndexError):
            images[key]


def test_a_slice_pickles_small(images):
    pickled = pickle.dumps(images[9:11])
    assert len(pickled) < PIXELS.nbytes / 4
    assert pickle.loads(pickled).names == images.names[9:11]
    np.testing.assert_array_equal(loaded(pickle.loads(pickled), format_of(PIXELS)), PIXELS[9:11])


def test_scikit_learn_splits_lazily(images):
    train, _, numbers, _ = train_test_split(images, np.arange(40), random_state=0)
    assert isinstance(train, Images)
    np.testing.assert_array_equal(loaded(train, format_of(PIXELS)), PIXELS[numbers])


class LazinessChecker(DummyClassifier):
    def fit(self, X, y):
        assert isinstance(X, Images)
        return super().fit(X, y)


def test_grid_search():
    search = GridSearchCV(LazinessChecker(), {"strategy": ["prior"]}, cv=2, error_score="raise")
    assert search.fit(as_images(list(PIXELS)), np.arange(40) % 2).best_score_ == 0.5


def check_many_reads(images):
    for _ in range(5):
        np.testing.assert_array_equal(loaded(images, format_of(PIXELS)), PIXELS)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_zip_is_shared_by_threads_and_forks(folder):
    images = find_images([folder / "all.zip"])
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=check_many_reads, args=(images,)) for _ in range(2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_many_reads, [images] * 3))
    for child in children:
        child.join()
        assert child.exitcode == 0


def test_a_persisted_dask_array_reaches_a_worker():
    distributed, dask_array = map(pytest.importorskip, ("distributed", "dask.array"))
    with distributed.Client(processes=False, dashboard_address=None) as client:
        images = as_images(dask_array.from_array(PIXELS, chunks=(8, -1, -1, -1)).persist())
        result = client.submit(load_pixels, images[3:20], format_of(images)).result(timeout=20)
    np.testing.assert_array_equal(result.pixels, PIXELS[3:20])


def test_a_rewritten_zip_is_read_afresh(tmp_path):
    for side in (5, 9):
        save(tmp_path / "files" / "a.png", noise(side, side))
        assert len(find_images([zip_tree(tmp_path / "files", tmp_path / "a.zip")])[0]) == side


def test_an_array_on_disk_is_read_in_pieces(monkeypatch):
    sizes = []

    class OnDisk:
        shape, dtype = PIXELS.shape, PIXELS.dtype

        def __getitem__(self, rows):
            sizes.append(len(PIXELS[rows]))
            return PIXELS[rows]

    monkeypatch.setattr(collection, "_BLOCK_VALUES", PIXELS[:6].size)
    assert len(loaded(OnDisk(), format_of(OnDisk()).resized(8, 8))) == 40
    assert max(sizes) == 6


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.zeros((10, 64)), "2D array"),
        (np.zeros(10), "Reshape"),
        ([[1, 2], [3, 4]], "1D array"),
        (pd.DataFrame(np.zeros((3, 4))), "2D array"),
        (np.zeros((2, 3, 32, 32)), "channels first"),
        (np.zeros((2, 13, 64, 48)), "channels first"),
        ([np.zeros((1, 28, 28))], "channels first"),
        (np.zeros((32, 32, 3)), "lone image"),
        (Image.new("L", (8, 8)), "lone image"),
        ("cat.jpg", "lone path"),
        (sparse.eye(4, format="csr"), "Sparse"),
        (np.zeros((2, 8, 8), complex), "Complex"),
        (np.full((2, 8, 8), "a"), "must be numbers"),
        (np.zeros((0, 8, 8)), "no images"),
        ([], "no images"),
        (np.zeros((2, 0, 8)), "no pixels"),
        ([None], "NoneType"),
        ([[[1, 2], [3]]], "differ in length"),
        (None, "NoneType"),
    ],
)
def test_what_is_not_images_is_explained(X, cause):
    with pytest.raises(DataError, match=cause):
        as_images(X)


@pytest.mark.parametrize("shape", [(2, 8, 8, 13), (2, 9, 11, 200), (2, 3, 3, 3), (2, 4, 4)])
def test_unusual_shapes_that_are_images(shape):
    assert as_images(np.zeros(shape))[0].shape[:2] == shape[1:3]


def test_found_images_keep_the_order_given(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "z.png", PIXELS[7])
    save(tmp_path / "sub" / "deep" / "a.png", PIXELS[8])
    np.savez("a.npz", images=PIXELS[:2])
    (tmp_path / "list.csv").write_text("path\nz.png\n")
    images = find_images(["z.png", "gone.png", "sub", "a.npz", "list.csv", folder / "all.zip"])
    monkeypatch.chdir(folder)
    assert [name.replace("\\", "/") for name in images.names[:6]] == [
        *("z.png", "gone.png", "sub/deep/a.png"),
        *("a.npz/images/image 0", "a.npz/images/image 1", "z.png"),
    ]
    assert images.names[6] == f"{folder / 'all.zip'}/00.png"
    np.testing.assert_array_equal(list(images[2:7]), PIXELS[[8, 0, 1, 7, 0]])
