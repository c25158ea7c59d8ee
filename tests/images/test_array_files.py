"""Data sets in .npz files and in CIFAR-10's batches."""

import tarfile

import numpy as np
import pytest
from image_files import noise

from patchpool.datasets import find_images, read_dataset
from patchpool.errors import DataError

PIXELS = noise(6, 32, 32, 3)
NUMBERS = np.array([0, 1, 2, 0, 1, 9])
NAMES = [f"class{number}" for number in range(10)]


@pytest.fixture
def read_npz(tmp_path):
    def read(regression=False, **arrays):
        np.savez_compressed(tmp_path / "a.npz", **arrays)
        return read_dataset(tmp_path / "a.npz", regression=regression)

    return read


@pytest.mark.parametrize("labels", [NUMBERS, NUMBERS[:, None] * 1.0, NUMBERS.astype("S")])
def test_npz(read_npz, labels):
    dataset = read_npz(X=PIXELS, y=labels, groups=NUMBERS // 2)
    np.testing.assert_array_equal(list(dataset.images), PIXELS)
    assert dataset.labels.tolist() == list("012019")
    assert dataset.groups.tolist() == list("001004")


def test_npz_targets(read_npz):
    targets = read_npz(regression=True, images=PIXELS, labels=NUMBERS / 7).labels
    np.testing.assert_array_equal(targets, NUMBERS / 7)


def test_npz_splits(read_npz):
    dataset = read_npz(
        x_train=PIXELS[:4], y_train=NUMBERS[:4], val_images=PIXELS[4:], val_labels=NUMBERS[4:]
    )
    assert (dataset.labels.tolist(), dataset.test.labels.tolist()) == (list("0120"), list("19"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": PIXELS, "labels": NUMBERS.astype(object)}, "pickled objects"),
        ({"images": PIXELS, "labels": NUMBERS[:5]}, "each of the 6 images"),
        ({"images": PIXELS, "labels": NUMBERS * np.nan}, "NaN"),
        ({"images": PIXELS}, "no array named labels"),
        ({"photos": PIXELS, "labels": NUMBERS}, "only photos, labels"),
        ({"images": PIXELS.transpose(0, 3, 1, 2), "labels": NUMBERS}, "channels first"),
    ],
)
def test_bad_npz(read_npz, arrays, cause):
    with pytest.raises(DataError, match=f"a.npz: .*{cause}"):
        read_npz(**arrays)


@pytest.fixture
def cifar(tmp_path):
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    for batch, name in enumerate(["data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"]):
        with (folder / name).open("wb") as file:
            for i in (2 * batch, 2 * batch + 1):
                file.write(bytes([NUMBERS[i]]))
                file.writelines(PIXELS[i, :, :, band].tobytes() for band in range(3))
    (folder / "batches.meta.txt").write_text("\n".join(NAMES) + "\n\n")
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    return folder


@pytest.mark.parametrize("place", [".", "..", "../cifar-10-binary.tar.gz"])
def test_cifar(cifar, place):
    dataset = read_dataset(cifar / place)
    np.testing.assert_array_equal([*dataset.images, *dataset.test.images], PIXELS)
    assert [*dataset.labels, *dataset.test.labels] == [NAMES[number] for number in NUMBERS]
    assert read_dataset(cifar / place, split="test").labels.tolist() == ["class1", "class9"]
    assert len(find_images([cifar / place])) == 6


def test_one_cifar_batch(cifar):
    path = cifar / "test_batch.bin"
    assert read_dataset(path).labels.tolist() == ["class1", "class9"]
    (cifar / "batches.meta.txt").unlink()
    assert read_dataset(path).labels.tolist() == ["1", "9"]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="3073-byte records"):
        read_dataset(path)
