"""What scanners, microscopes, telescopes and mapping tools write."""

import io
import tarfile
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import rasterio
import rasterio.shutil
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_files import difference, format_of, noise, read, save, scene, write_tree, zip_tree
from pydicom import uid
from seeds import generator

from patchpool import DataError, read_dataset
from patchpool.datasets import find_images
from patchpool.images.decoding import decode
from patchpool.images.entries import FileEntry
from patchpool.scenes.scene import open_scene


def item(**values):
    (own := pydicom.Dataset()).update(values)
    return own


def dicom(pixels, meaning="MONOCHROME2", bits=16, syntax=None, streams=(), **tags):
    file = item(SOPClassUID=uid.CTImageStorage, **tags)
    file.set_pixel_data(pixels, meaning, bits)
    if syntax:
        file.PixelData = pydicom.encaps.encapsulate(list(streams))
        file.file_meta.TransferSyntaxUID = syntax
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def packed(root, kind):
    if kind == "zip":
        return zip_tree(root, root.with_suffix(".zip"))
    if kind != "folder":
        with tarfile.open(root := Path(f"{root}.{kind}"), f"w:{kind[4:]}") as archive:
            archive.add(str(root).removesuffix(f".{kind}"), "data")
    return root


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "tar.gz"])
def test_a_file_in_a_folder_is_read_if_it_would_be_read_alone(tmp_path, kind):
    root, grey = tmp_path / "data", noise(8, 8)
    scans = ["SCAN.MR.2.1.IMA", "IM0001", "1.2.840.17", "1.2.840.18", "IMAGEA", "x.img"]
    slides = ["a.svs", "b.qptiff", "c.btf", "d.ome.tf8"]
    for name in scans:
        put(root / "a" / name, dicom(grey.astype(np.uint16)))
    for name in slides:
        tifffile.imwrite(root / "a" / name, grey, bigtiff=name.endswith("btf"), ome=False)
    for name, form in {"photo": "PNG", "old.orig": "BMP", "1.tif": "TIFF"}.items():
        save(root / "b" / name, grey, format=form)
    for name in ("1.tif.ovr", "1.tif~", "1.NEF"):
        save(root / "b" / name, grey, format="TIFF")
    for name, text in {
        "notes": b"BMI of each patient " * 9,
        "P1.log": b"P1 is ill",
        "0": b"",
    }.items():
        put(root / "b" / name, text)
    for name, role in {
        "DICOMDIR": uid.MediaStorageDirectoryStorage,
        "SR1": uid.BasicTextSRStorage,
    }.items():
        file = item(SOPClassUID=role, SOPInstanceUID="1.2")
        file.save_as(root / "a" / name, implicit_vr=True, enforce_file_format=True)
    dataset = read_dataset(packed(root, kind))
    found = sorted(Path(name).name for name in dataset.images.names)
    assert found == sorted([*scans, *slides, "photo", "old.orig", "1.tif"])
    assert all((image[..., 0] == grey).all() for image in dataset.images)
    assert "Ignored 8 files of other types" in " ".join(dataset.notes)


def test_listing_opens_only_unusual_names_and_reads_only_their_start(tmp_path, monkeypatch):
    write_tree(tmp_path, ["a/1.png", "a/1.xml", "b/2.jpg", "b/2.json"])
    for n in range(5):
        put(tmp_path / "a" / f"1.2.{n}", dicom(np.zeros((64, 64), np.uint16)))
    sizes, head = [], FileEntry.head
    monkeypatch.setattr(FileEntry, "head", lambda self, n: sizes.append(n) or head(self, n))
    monkeypatch.setattr(FileEntry, "picture", lambda self: sizes.append(self.name))
    assert len(read_dataset(tmp_path).images) == 7 and sizes == [4096] * 5


@pytest.mark.parametrize("cell", ["scans/s{}.IMA", "s{}.IMA", "s{}", "{root}/data/scans/s{}.IMA"])
def test_a_table_lists_a_scanners_files(tmp_path, cell):
    for n in range(4):
        put(tmp_path / f"data/scans/s{n}.IMA", dicom(np.full((4, 4), n, np.uint16)))
    rows = [f"{cell.format(n, root=tmp_path)},{'ab'[n % 2]}\n" for n in range(4)]
    table = tmp_path / ("far/away/a.csv" if "root" in cell else "data/a.csv")
    X, y = read_dataset(put(table, "".join(["scan,label\n", *rows]).encode()))
    assert [image.max() for image in X] == [0, 1, 2, 3] and "".join(y) == "abab"


def lossless(pixels, bits, predictor=1):
    spaces = dict.fromkeys(("colorspace", "outcolorspace"), "RGB") if pixels.ndim == 3 else {}
    return imagecodecs.jpeg8_encode(
        pixels, lossless=True, predictor=predictor, bitspersample=bits, **spaces
    )


@given(
    st.sampled_from([uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless]),
    st.sampled_from([8, 12, 16]),
    st.booleans(),
    st.integers(1, 3),
)
def test_lossless_dicom_keeps_every_value(syntax, bits, signed, frames):
    low, size = -(2 ** (bits - 1)) * signed, 1 if bits == 8 else 2
    pixels = (
        generator().integers(low, low + 2**bits, (frames, 9, 7)).astype(f"{'ui'[signed]}{size}")
    )
    stored = pixels.view(f"u{size}") & (2**bits - 1)
    streams = [
        imagecodecs.jpegls_encode(each, out=4096)
        if syntax == uid.JPEGLSLossless
        else lossless(each, bits, 1 if syntax == uid.JPEGLosslessSV1 else 6)
        for each in stored
    ]
    content = dicom(pixels.squeeze(), "MONOCHROME2", bits, syntax, streams)
    np.testing.assert_array_equal(decode(content).pixels, np.moveaxis(pixels, 0, 2))


def test_twelve_bit_and_colour_jpeg_in_dicom(tmp_path):
    deep, colour = scene()[..., 0].astype(np.uint16) * 16, scene()
    stream = imagecodecs.jpeg8_encode(deep, 98, bitspersample=12)
    content = dicom(deep, "MONOCHROME2", 12, uid.JPEGExtended12Bit, [stream])
    assert difference(decode(content).pixels[..., 0], deep).mean() < 8
    lossy = imagecodecs.jpeg8_encode(colour, 98, subsampling="444")
    for meaning, syntax, own, error in (
        ("RGB", uid.JPEGLosslessSV1, lossless(colour, 8), 0),
        ("RGB", uid.JPEGLSLossless, imagecodecs.jpegls_encode(colour), 0),
        ("YBR_FULL", uid.JPEGExtended12Bit, lossy, 2),
    ):
        assert (
            difference(decode(dicom(colour, meaning, 8, syntax, [own])).pixels, colour).mean()
            <= error
        )
    cut = dicom(deep, "MONOCHROME2", 12, uid.JPEGExtended12Bit, [stream[: len(stream) // 2]])
    with pytest.raises(DataError, match=r"cut\.dcm.*truncated"):
        read(put(tmp_path / "cut.dcm", cut))


def test_enhanced_ct_is_rescaled_by_its_functional_groups():
    def group(slope, intercept):
        return item(
            PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=intercept)]
        )

    pixels = np.full((2, 5, 6), 1000, np.uint16)
    shared = dicom(pixels, SharedFunctionalGroupsSequence=[group(1, -1024)])
    own = dicom(pixels, PerFrameFunctionalGroupsSequence=[group(2, 0), group(1, -1000)])
    assert decode(shared).pixels[0, 0].tolist() == [-24, -24]
    assert decode(own).pixels[0, 0].tolist() == [2000, 0]


def test_monochrome1_is_inverted_after_its_lookup_table():
    table = item()
    table.add_new("LUTDescriptor", "US", [4, 0, 16])
    table.add_new("LUTData", "US", [0, 10, 100, 1000])
    content = dicom(
        np.array([[0, 1, 2, 3]], np.uint16), "MONOCHROME1", 12, ModalityLUTSequence=[table]
    )
    assert decode(content).pixels.ravel().tolist() == [65535, 65525, 65435, 64535]


@pytest.mark.parametrize(
    "way", ["jpeg mask", "jpeg cog", "jpeg value", "palette mask", "palette value"]
)
def test_jpeg_and_palette_geotiffs_hide_what_they_say_to(tmp_path, way):
    form, how = way.split()
    pixels, path = np.full((3 if form == "jpeg" else 1, 32, 48), 200, np.uint8), tmp_path / "a.tif"
    pixels[..., :16] = 0
    profile = (
        {"compress": "jpeg", "photometric": "ycbcr"}
        if form == "jpeg"
        else {"photometric": "palette"}
    )
    profile |= {
        "transform": rasterio.Affine(1, 0, 5, 0, -1, 5),
        "nodata": 0 if how == "value" else None,
    }
    with rasterio.open(path, "w", "GTiff", 48, 32, len(pixels), dtype="uint8", **profile) as out:
        out.write(pixels)
        if form == "palette":
            out.write_colormap(1, {0: (255, 0, 9, 255), 200: (200, 200, 201, 255)})
        if how != "value":
            out.write_mask(pixels[0] > 0)
    if how == "cog":
        rasterio.shutil.copy(
            path, path := tmp_path / "cog.tif", driver="COG", compress="JPEG", overview_count=1
        )
    assert np.abs(read(path) - 200.0).max() <= 2
    assert decode(path.read_bytes()).pages_left == 0


def fits(planes, extension=False, **cards):
    def unit(values):
        text = "".join(
            f"{key:8}= {value:>20} / a remark".ljust(80) for key, value in values.items()
        )
        return (text + "END").ljust(2880).encode()

    depth = planes.dtype.itemsize * (-8 if planes.dtype.kind == "f" else 8)
    axes = {f"NAXIS{n}": side for n, side in enumerate(planes.shape[::-1], 1)}
    first = {"XTENSION": "'IMAGE   '"} if extension else {"SIMPLE": "T"}
    start = unit({"SIMPLE": "T", "BITPIX": 8, "NAXIS": 0}) * extension
    header = unit(first | {"BITPIX": depth, "NAXIS": planes.ndim} | axes | cards)
    return start + header + planes.astype(planes.dtype.newbyteorder(">")).tobytes()


@pytest.mark.parametrize("extension", [False, True])
@pytest.mark.parametrize(
    ("dtype", "stored", "cards", "value"),
    [
        ("i2", 1000 - 32768, {"BZERO": 32768}, 1000),
        ("i2", -5, {}, -5),
        ("i4", 7, {"BZERO": "1.0D2", "BSCALE": 0.5}, 103.5),
        ("u1", 3, {"BZERO": -128}, -125),
        ("f8", 0.25, {}, 0.25),
    ],
)
def test_fits_gives_physical_values(dtype, stored, cards, value, extension):
    planes = np.full((2, 3, 4), stored, dtype)
    planes[:, 0] += 2
    pixels = decode(fits(planes, extension, **cards)).pixels
    assert pixels.shape == (3, 4, 2) and (pixels[:2] == value).all() and (pixels[2] > value).all()
    with pytest.raises(DataError, match="truncated"):
        decode(fits(planes, extension, **cards)[:-1])


@pytest.mark.parametrize(("fields", "channels"), [(4, 3), (4, 1), (1, 5)])
def test_the_fields_of_an_ome_tiff_are_not_bands(tmp_path, fields, channels):
    planes = noise(fields, channels, 8, 9)
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif", ome=True) as file:
        for field in planes:
            file.write(field, photometric="minisblack", metadata={"axes": "CYX"})
    picture = decode(path.read_bytes())
    np.testing.assert_array_equal(picture.pixels, np.moveaxis(planes[0], 0, 2))
    assert picture.pages_left == (fields - 1) * channels
    with open_scene(path, format_of([path]), 1) as opened:
        np.testing.assert_array_equal(opened.read(np.s_[0:8, 0:9]).pixels, picture.pixels)


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    root = write_tree(tmp_path_factory.mktemp("packed") / "data", ["a/1.png", "b/2.png", "c/3.png"])
    return {kind: packed(root, kind) for kind in ("zip", "tar", "tar.gz", "tar.bz2", "tar.xz")}


@given(st.data())
def test_a_damaged_archive_is_read_whole_or_refused(archives, data):
    whole = archives[data.draw(st.sampled_from(sorted(archives)))]
    content = whole.read_bytes()
    cut = content[: data.draw(st.integers(0, len(content) - 1))]
    path = put(whole.with_name(f"cut-{whole.name}"), cut)
    try:
        np.testing.assert_array_equal(list(find_images(path)), list(find_images(whole)))
    except DataError as error:
        assert path.name in str(error)


def test_a_tar_with_a_bad_or_missing_header_is_refused(archives, tmp_path):
    content = archives["tar"].read_bytes()
    with tarfile.open(archives["tar"]) as archive:
        starts = [member.offset for member in archive][1:]
    for start in starts:
        for damaged in (
            content[:start],
            content[: start + 100],
            content[:start] + b"e" + content[start + 1 :],
            content[:start] + bytes(512) + content[start + 512 :],
        ):
            with pytest.raises(DataError, match=r"bad\.tar"):
                read_dataset(put(tmp_path / "bad.tar", damaged))


def test_archives_that_were_joined_are_refused(archives, tmp_path):
    for whole in archives.values():
        with pytest.raises(DataError, match="more after its end"):
            read_dataset(put(tmp_path / whole.name, whole.read_bytes() * 2))
    padded = put(tmp_path / "padded.tar", archives["tar"].read_bytes() + bytes(5000))
    with zipfile.ZipFile(archives["zip"]) as archive:
        assert len(read_dataset(padded).labels) == 3 < len(archive.namelist())
