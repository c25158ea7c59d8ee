"""CSV files as spreadsheets and pandas save them."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_files import write_tree

from patchpool.datasets import read_dataset
from patchpool.errors import DataError, OptionError, PatchPoolError
from patchpool.images import load_pixels, survey

CLEAN = "path,label\nimg/a.png,cat\nimg/b.png,dög\n"


@pytest.fixture(scope="module")
def read_csv(tmp_path_factory):
    names = ["img/a.png", "img/b.png", "plain", unicodedata.normalize("NFD", "é.png")]
    path = write_tree(tmp_path_factory.mktemp("csv"), names) / "labels.csv"

    def read(text, **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_dataset(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("/", "\\"),
        unicodedata.normalize("NFD", CLEAN),
        "Inspection, line 2\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
        "Inspection,\nimg/a.png,cat\nimg/b.png,dög",
        "LABEL;File Name;Note\ncat;img/a.png;one, two, three, four\ndög;img/b.png\n",
        ",photo,animal\n0,img/a.png,cat\n1,img/b.png,dög\n",
        '"path","label","note"\n"img/a.png","cat","two\nlines"\n"img/b.png","dög",""\n',
        "path,mask,class\nimg/a.png,m.png,cat\npath,mask,class\nimg/b.png,m.png,dög\n",
    ],
)
def test_each_way_of_saving_gives_the_same_set(read_csv, text):
    dataset = read_csv(text)
    assert dataset.labels.tolist() == ["cat", "dög"]
    assert dataset.images.names == read_csv(CLEAN).images.names


def test_options_settle_doubt(read_csv):
    text = "left,right,kind,size,who\nimg/a.png,img/b.png,x,3,ann\n"
    with pytest.raises(DataError, match="'left', 'right'; choose with `path_column`"):
        read_csv(text)
    with pytest.raises(DataError, match="'kind', 'size', 'who'; choose with `label_column`"):
        read_csv(text, path_column="right")
    with pytest.raises(OptionError, match="'colour' matches 0 columns"):
        read_csv(text, path_column="right", label_column="colour")
    dataset = read_csv(text, path_column="Right", label_column="kind", group_column="who")
    assert dataset.images.names[0].endswith("b.png")
    assert (dataset.labels.tolist(), dataset.groups.tolist()) == (["x"], ["ann"])
    assert read_csv("id,label\nplain,x\n", path_column="id").images[0].shape == (6, 6, 3)


def test_a_group_column_is_found(read_csv):
    assert read_csv("path,wear,Group\nimg/a.png,x,7\n").groups.tolist() == ["7"]
    assert read_csv("path,wear,group\nimg/a.png,x,\n").groups is None


def test_regression_finds_the_only_numeric_column(read_csv):
    dataset = read_csv("path,remark,wear\nimg/a.png,worn,−2.5\n", regression=True)
    assert dataset.labels.tolist() == [-2.5]


def test_integers_are_classes_unless_regression_is_asked_for(read_csv):
    text = "path,label\nimg/a.png,3.0\nimg/b.png,10\n"
    assert read_csv(text).labels.tolist() == ["3", "10"]
    assert read_csv(text, regression=True).labels.tolist() == [3.0, 10.0]


def test_decimal_commas_are_read_only_when_certain(read_csv):
    text = "path;wear\nimg/a.png;1,250\nimg/b.png;{}\n"
    assert read_csv(text.format("0,5"), regression=True).labels.tolist() == [1.25, 0.5]
    with pytest.raises(DataError, match="line 2 has the target '1,250'"):
        read_csv(text.format("900"), regression=True)
    with pytest.raises(DataError, match=r"line 4 has the target '1\.250'"):
        read_csv(text.format("0,5\nimg/b.png;1.250"), regression=True)


def test_missing_files_are_summarised_and_fail_on_load(read_csv):
    dataset = read_csv(CLEAN + "é.png,cat\n" + "".join(f"{i}.png,cat\n" for i in range(5)))
    assert "Missing 5 listed files: 0.png, 1.png, 2.png and 2 more." in dataset.notes
    assert list(load_pixels(dataset.images, survey(dataset.images)).failures) == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_a_no_break_space_makes_no_new_class_or_group(read_csv, space):
    dataset = read_csv(f"path,label,group\nimg/a.png,a b,c d\nimg/b.png,a{space}b,c{space}d\n")
    assert (set(dataset.labels), set(dataset.groups)) == ({"a b"}, {"c d"})


def test_labels_that_differ_in_case_are_noted(read_csv):
    assert "Cat, cat" in read_csv(CLEAN.replace("dög", "Cat")).notes[-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("ö", "o").encode("utf-16-le"), "not UTF-8"),
        ("", "is empty"),
        ("path,label\n", "no row names an image file"),
        ("path\nimg/a.png\n", "none of its columns"),
        (CLEAN.replace("img/a.png", ""), "'path' is empty on line 2"),
        (CLEAN.replace("cat", "cat, big"), "line 2 has more cells"),
        (CLEAN.replace("cat", '"cat'), "line 2 is not valid CSV"),
        (CLEAN + "Total,2\n", "line 4 lists 'Total'"),
        (CLEAN.replace(".png", "2.png"), "relative to the table's folder"),
        ("path,wear\nimg/a.png,0.31\nimg/b.png,0.4\n", "`regression=True`"),
    ],
)
def test_the_cause_is_named(read_csv, text, cause):
    with pytest.raises(DataError, match=f"labels.csv: .*{cause}"):
        read_csv(text)


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 4),
    st.lists(st.sampled_from([*',;"\n\r\t\0 x/', ".png"]), max_size=3).map("".join),
)
def test_damage_gives_true_rows_or_a_clear_error(read_csv, start, length, insert):
    text = CLEAN[:start] + insert + CLEAN[start + length :]
    try:
        dataset = read_csv(text)
    except PatchPoolError as error:
        assert "\n" not in str(error)
        assert "damaged or unsupported" not in str(error)
        return
    rows = [
        (name[-5:], label) for name, label in zip(dataset.images.names, dataset.labels, strict=True)
    ]
    for name, label in (("a.png", "cat"), ("b.png", "dög")):
        if f"\nimg/{name},{label}\n" in text:
            assert (name, label) in rows
