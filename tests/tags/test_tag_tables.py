"""Tags as people save them."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal
from PIL import Image

from patchpool import read_dataset
from patchpool.datasets.tag_matrix import TagMatrix, joined_labels
from patchpool.errors import DataError, OptionError
from patchpool.tasks.tags.truth import marks_of, matched


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name in "abcdefgh":
        Image.new("L", (8, 8)).save(folder / f"{name}.png")
    return folder


def read(folder, header, *rows, tags=True, **options):
    lines = [f"{name}.png,{row}" for name, row in zip("abcdefgh", rows, strict=False)]
    (path := folder / "tags.csv").write_text("\n".join([f"path,{header}", *lines]), "utf-8")
    return read_dataset(path, tags=tags, **options)


@pytest.mark.parametrize(
    ("yes", "no", "unknown"),
    [
        ("1", "0", ""),
        ("1.0", "0.0", "NaN"),
        ('"1,00"', '"0,00"', "NA"),
        ("1e+00", "０", "-"),
        ("TRUE", "False", "?"),
        ("Yes", "n", "#N/A"),
        ("x", "0", ""),
        ("1", "0", "-1"),
        ("1", "-1", ""),
    ],
)
def test_marks_in_any_spelling(folder, yes, no, unknown):
    found = read(folder, "rust,miner", f"{yes},{no}", f"{no},{unknown}", f"{no},{yes}").labels
    assert found.columns == ["rust", "miner"]
    assert_array_equal(found, [[1, 0], [0, nan], [0, 1]])


@pytest.mark.parametrize("tick", ["x", "1"])
def test_where_nothing_says_no_an_empty_cell_does(folder, tick):
    found = read(folder, "rust,miner", f"{tick},", ",", f"{tick},{tick}")
    assert_array_equal(found.labels, [[1, 0], [0, 0], [1, 1]])
    assert any("taken for no" in note for note in found.notes)


@pytest.mark.parametrize(("no", "meaning"), [("", 0), ("0", nan)])
def test_a_wholly_empty_column_is_all_no_only_among_ticks(folder, no, meaning):
    found = read(folder, "rust,Miner,phoma,remarks", f"1,,{no},", f"{no},,1,").labels
    assert found.columns == ["rust", "phoma"]
    kept = pickle.loads(pickle.dumps(found[[1, 0]].copy()))
    truth = matched(np.array(["miner", "rust", "mildew"]), kept).values
    assert_array_equal(truth, marks_of(np.array([[meaning, 0, nan], [meaning, 1, nan]])))


def test_ids_groups_and_splits_are_not_tags_and_a_tag_of_zeros_is(folder):
    rows = [f"{n},{n % 2},{n // 2},{n % 2},0,{int(n > 5)},{n + 30}" for n in range(8)]
    found = read(folder, "id,patient_id,group,rust,miner,is_valid,age", *rows)
    assert found.labels.columns == ["rust", "miner"] and len(found.test.labels) == 2
    assert found.groups.tolist() == list("001122")
    assert "Did not take 'id', 'patient_id', 'age' for tags." in found.notes


def test_a_row_with_no_known_tag_is_left_out(folder):
    found = read(folder, "rust,miner", "1,0", ",", "0,1")
    assert [name[-5] for name in found.images.names] == ["a", "c"]


def test_label_column_lists_the_tags(folder):
    found = read(folder, "male,rust,miner", "1,1,0", "0,0,1", label_column="miner, rust").labels
    assert found.columns == ["miner", "rust"] and found.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "both",
    ['"haze,road"', '"road, haze"', "haze;road;", "haze | road", "haze road", "['haze' 'road']"],
)
def test_a_column_of_lists(folder, both):
    found = read(folder, "tags", both, "", "road", "haze").labels
    assert found.columns == ["haze", "road"] and found.tolist() == [[1, 1], [0, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["leaf miner", "brown spot", ""], ["brown spot", "leaf miner"]),
        (["dark spot;light spot", "dark spot"], ["dark spot", "light spot"]),
        (['"rust, severe;miner"', "miner"], ["miner", "rust, severe"]),
        (["dark spot;", "light spot", "spot"], ["dark spot", "light spot", "spot"]),
        (["Dark spot", "dark spot", "dark spot"], ["dark spot"]),
        (["sky", "sky sea", "sky road", "sky sea road", "fog sky"], ["fog", "road", "sea", "sky"]),
        (["a;b", '"a,c"', "c"], ["a", "b", "c"]),
        (["rust", "rust", "Rust;miner", "miner."], ["miner", "rust"]),
        (["0 1", "1", "0", "2.0"], ["0", "1", "2"]),
    ],
)
def test_names_may_hold_what_others_separate_with(folder, cells, names):
    assert read(folder, "labels", *cells).labels.columns == names


@pytest.mark.parametrize(("none", "gap"), [("none", "NA"), ("-", "#N/A"), ("no tag", "unlabelled")])
def test_a_word_for_no_tag_or_for_a_gap_is_not_a_tag(folder, none, gap):
    dataset = read(folder, "tags", "rust", none, gap, "dark spot", "rust;dark spot")
    assert (
        dataset.labels.columns == ["dark spot", "rust"]
        and f"{none!r} for no tag" in dataset.notes[2]
    )
    assert_array_equal(dataset.labels, [[0, 1], [0, 0], [1, 0], [1, 1]])


def test_such_a_word_beside_other_tags_is_a_tag(folder):
    assert_array_equal(read(folder, "tags", "Na", "K;Na", "K").labels, [[0, 1], [1, 1], [1, 0]])


def test_a_row_for_each_tag_of_an_image(folder):
    (path := folder / "long.csv").write_text("path,label\na.png,cat\nb.png,dog\na.png,dog\n")
    assert read_dataset(path, tags=True).labels.tolist() == [[1, 1], [0, 1]]
    path.unlink()


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("rust,miner", ["1,0", "0,1", "0,maybe", "1,1"], "line 4 has 'maybe' for the tag 'miner'"),
        ("rust,rust", ["1,0", "0,1"], "several columns for the tag 'rust'"),
        ("rust,miner", ["✓,1", "x,0"], "x could mean yes or no"),
        ("colour,shape", ["red,round", "blue,flat"], "choose with `label_column`"),
        ("tags", ["dark spot", "light spot", ""], "'dark spot' could be one tag or several"),
        ("tags", ["rust", "spot", "mild rust", "mild spot", "bad rust", "bad spot"], "semicolon"),
        ("id", ["7", "8"], "none of its columns"),
        ("tags", [";".join(map(str, range(1001)))], "the limit is 1,000"),
    ],
    ids=range(8),
)
def test_a_doubtful_table_is_refused(folder, header, rows, message):
    with pytest.raises(DataError, match=message):
        read(folder, header, *rows)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("rust,miner", ["1,1"] * 5 + ["0,1"] * 3),
        ("tags", ["a;b"] * 5 + ["a", "b", "a"]),
        ("rust,miner", ["yes,yes"] * 5 + ["no,yes"] * 3),
        ("rust,miner", ["x,x"] * 5 + [",x"] * 3),
    ],
)
def test_without_the_flag_the_message_names_it(folder, header, rows):
    with pytest.raises(DataError, match="`tags=True`"):
        read(folder, header, *rows, tags=False)


def test_a_tag_is_not_offered_as_a_group(folder):
    found = read(folder, "rust,lesion", "1,0", "0,1", "0,1", tags=False, label_column="rust")
    assert "group_column" not in " ".join(found.notes)


def test_other_sources(tmp_path):
    np.savez(path := tmp_path / "a.npz", images=np.zeros((2, 8, 8), "u1"), labels=np.eye(2))
    assert read_dataset(path, tags=True).labels.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(DataError, match="`tags=True`"):
        read_dataset(path)
    with pytest.raises(OptionError, match="`regression` does not apply"):
        read_dataset(path, tags=True, regression=True)
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(DataError, match="come from a table"):
        read_dataset(tmp_path, tags=True)


@given(st.permutations(range(3)), st.lists(st.integers(0, 2), max_size=5))
def test_names_follow_their_columns(columns, rows):
    matrix = TagMatrix.of(np.eye(3), ["a", "b", "c"])
    part = pickle.loads(pickle.dumps(matrix[:, columns][rows, ...].copy()))
    assert_array_equal(part.under(["a", "b", "c"]), np.eye(3)[rows])
    assert getattr(np.roll(matrix, 1, axis=1), "columns", None) is None
    assert type(matrix.sum(axis=0)) is type(matrix[0]) is np.ndarray


def test_a_tag_that_a_table_lacks_is_absent_from_lists_and_unknown_in_columns():
    parts = [TagMatrix.of([[1]], ["a"], unlisted=0), TagMatrix.of([[1]], ["b"])]
    assert_array_equal(joined_labels(parts), [[1, 0], [nan, 1]])
