"""The page's table: it opens as `train` reads it, changes by the cell, and is read as meant."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_tab import Tab, lay

from patchpool import DataError, OptionError, read_dataset
from patchpool.datasets.tables import parse_table
from patchpool.labelling import label_table
from patchpool.labelling.table_text import TableText
from patchpool.spreadsheet import cell_text, plain_text

FLAT = [f"{number}.png" for number in range(8)]
IN_CLASSES = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(4)]


def trained_on(data, **reading):
    dataset = read_dataset(data, **reading)
    return dict(zip(dataset.images.names, dataset.labels.tolist(), strict=True))


@pytest.fixture
def pile(tmp_path):
    return lay(tmp_path / "pile", FLAT)


@pytest.fixture
def pets(tmp_path):
    return lay(tmp_path / "pets", IN_CLASSES)


def test_only_the_edited_cell_of_a_spreadsheet_changes(pile):
    rows = [f"{n}.png;{'ab'[n % 2]};-{n},50;+ve Müller" for n in range(7)]
    lines = ["Batch 7;;;", ";;;", "path;label;offset;note", *rows, ""]
    (table := pile / "labels.csv").write_bytes(before := "\r\n".join(lines).encode("utf-8-sig"))
    tab = Tab(pile)
    step = tab.give("2.png", "b, c")["step"]
    assert table.read_bytes() == before.replace(b"2.png;a", b'2.png;"b, c"')
    tab.edit("undo", step)
    assert table.read_bytes() == before
    tab.give("7.png", "=x;y")
    assert table.read_bytes() == before + b'7.png;"\'=x;y";;\r\n'
    assert trained_on(pile) == tab.labels()


CELLS = st.text(' a-=é,;"\n\r\t', max_size=4)


@given(
    st.lists(st.tuples(CELLS, CELLS, st.booleans()), min_size=2, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.text('ab,;|" é', min_size=1).map(str.strip),
    st.data(),
)
def test_a_cell_changes_and_no_other_does(rows, separator, newline, value, data):
    lines = [separator.join(["path", "label", "note"])]
    for at, (*cells, is_short) in enumerate(rows):
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        lines.append(separator.join([f"{at}.png", *([] if is_short else quoted)]))
    text = newline.join(lines)
    table = parse_table(text.encode(), None)
    edited = TableText(text, table)
    assert str(edited) == text
    expected = [[row.cell(column) for column in range(3)] for row in table.rows]
    assert edited.append(0, "new.png") == len(rows)
    expected.append(["new.png", "", ""])
    row, column = data.draw(st.integers(0, len(rows))), data.draw(st.integers(1, 2))
    edited.put(row, column, value)
    expected[row][column] = value
    again = parse_table(str(edited).encode(), None)
    assert [[row.cell(column) for column in range(3)] for row in again.rows] == expected


@given(st.text("'=- a"))
def test_guarded_text_reads_back_as_it_was(text):
    assert plain_text(cell_text(text)) == text


def test_class_folders_open_labelled_and_corrections_reach_training(pets):
    tab = Tab(pets)
    assert tab.labels() == trained_on(pets) and tab.state()["labelled"] == 8
    assert not (pets / "labels.csv").exists()
    tab.give("cat/0.png", "dog")
    tab.give("dog/1.png", "")
    expected = tab.labels()
    assert expected[f"{pets}/cat/0.png"] == "dog" and len(expected) == 7
    assert trained_on(pets) == trained_on(pets / "labels.csv") == Tab(pets).labels() == expected


def test_an_image_added_to_a_class_folder_later_is_learned(pets):
    Tab(pets).edit("rename_class", "cat", "kitten")
    lay(pets, ["cat/9.png"])
    assert trained_on(pets)[f"{pets}/cat/9.png"] == "kitten"
    tab = Tab(pets)
    assert tab.labels() == trained_on(pets)
    tab.give("dog/0.png", "kitten")
    assert trained_on(pets / "labels.csv") == tab.labels() and len(tab.labels()) == 9


def test_an_image_that_is_moved_or_deleted_later_is_followed(pets):
    Tab(pets).give("cat/3.png", "dog")
    (pets / "cat/0.png").rename(pets / "dog/7.png")
    (pets / "dog/3.png").unlink()
    (tab := Tab(pets)).give("cat/1.png", "bird")
    assert trained_on(pets) == tab.labels()
    assert list(tab.labels().values()) == ["bird", "cat"] + ["dog"] * 5


def test_the_labels_of_one_column_never_reach_another(pile):
    (pile / "labels.csv").write_text("path,label,size\n0.png,a,big\n1.png,b,small\n")
    Tab(pile).give("0.png", "b")
    with pytest.raises(DataError, match="keeps its labels in the column 'label'"):
        Tab(pile, label_column="size")


def test_a_table_of_corrections_among_class_folders_keeps_the_other_labels(pets):
    (pets / "labels.csv").write_text("path,label\ncat/0.png,dog\n")
    (tab := Tab(pets)).give("cat/1.png", "dog")
    assert sorted(trained_on(pets).values()) == ["cat"] * 2 + ["dog"] * 6
    assert trained_on(pets) == tab.labels()


def test_one_folder_is_a_class_only_beside_others(tmp_path):
    assert Tab(lay(tmp_path / "pile", [f"raw/{name}" for name in FLAT])).labels() == {}
    paths = [f"{at}/{name}" for at in ("train/good", "test/good", "test/bent") for name in FLAT]
    assert len(Tab(lay(tmp_path / "parts", paths)).labels()) == 24


def test_folders_that_are_not_classes_can_be_set_aside(pets):
    tab = Tab(pets, afresh=True)
    assert tab.labels() == {}
    tab.give("cat/0.png", "sharp")
    tab.give("cat/1.png", "blurred")
    assert trained_on(pets) == Tab(pets).labels() == tab.labels() and len(tab.labels()) == 2


@pytest.mark.parametrize(
    "spelling", ["{pile}/scans/{n}.png", "{n}.png", "{n}", "./scans/{n}.png", "scans\\{n}.png"]
)
@pytest.mark.parametrize("header", ["image,diagnosis\n", "File;Class\n"])
def test_paths_match_however_they_are_spelt(tmp_path, spelling, header):
    pile = lay(tmp_path / "pile", [f"scans/{name}" for name in FLAT])
    separator = "," if "," in header else ";"
    rows = [spelling.format(pile=pile, n=n) + f"{separator}{'ab'[n % 2]}\n" for n in range(6)]
    (table := pile / "scans.csv").write_text(header + "".join(rows))
    tab = Tab(pile)
    assert tab.labels() == trained_on(pile) and len(tab.labels()) == 6
    tab.give("0.png", "b")
    tab.give("7.png", "a")
    assert len(table.read_text().splitlines()) == 8
    assert trained_on(pile) == trained_on(table) == tab.labels() == Tab(table).labels()


@pytest.mark.parametrize(
    "names",
    [
        ["crack, small", "crack, large", "dent, small", "dent, large", "good"],
        ["a", "b", "a b"],
        ["train", "test"],
        ["-1", "+1", "=sum", "'=sum", '"', "x.png", "3.0", "a;b|c", "unknown"],
        ["good", "dented", "no label"],
    ],
)
def test_training_reads_any_class_as_it_was_meant(tmp_path, names):
    pile = lay(tmp_path / "pile", [f"{number}.png" for number in range(30)])
    tab = Tab(pile)
    for name in names:
        tab.edit("add_class", name)
    for number in range(30):
        tab.give(f"{number}.png", tab.classes()[number % len(names)])
    assert trained_on(pile) == trained_on(pile / "labels.csv") == tab.labels()
    assert Tab(pile).classes() == tab.classes() and len(set(tab.labels().values())) == len(names)


def test_a_new_row_gets_a_group_and_a_split(pile):
    rows = [f"{n}.png,{'ab'[n % 2]},p{n // 2},{'Training' if n < 4 else 'Test'}" for n in range(6)]
    (pile / "labels.csv").write_text("\n".join(["path,label,patient,split", *rows, "6.png,,,"]))
    tab = Tab(pile, group_column="patient")
    tab.give("6.png", "a")
    tab.give("7.png", "b")
    dataset = read_dataset(pile / "labels.csv", group_column="patient")
    assert [Path(name).name for name in dataset.images.names] == FLAT[:4] + FLAT[6:]
    assert len(set(dataset.groups)) == 4 and len(dataset.test.labels) == 2
    assert (pile / "labels.csv").read_text().endswith("7.png,b,alone (7.png),Training\n")


def test_split_folders_and_groups_pass_into_the_new_table(tmp_path):
    paths = [f"{split}/{path}" for split in ("train", "val", "test") for path in IN_CLASSES]
    data, reading = lay(tmp_path / "set", paths), {"group_from": r"(\d)\."}
    Tab(data, **reading).give("test/cat/0.png", "dog")
    for dataset in (read_dataset(data, **reading), read_dataset(data / "labels.csv")):
        assert all("/train/" in name for name in dataset.images.names)
        assert dataset.groups.tolist() == list("01230123")
        assert dataset.test.labels.tolist() == ["dog"] + ["cat"] * 3 + ["dog"] * 4
    assert Tab(data, **reading).state()["labelled"] == 24


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hot.csv", "file,a,b\n0.png,1,0\n1.png,0,1\n2.png,0,1\n"),
        ("list.txt", "0.png a\n1.png b\n2.png b\n"),
        (
            "x.jsonl",
            "".join(f'{{"file": "{n}.png", "label": "{c}"}}\n' for n, c in enumerate("abb")),
        ),
    ],
)
def test_a_table_that_cannot_be_edited_is_left_alone(pile, name, content):
    (pile / name).write_text(content)
    (tab := Tab(pile)).give("2.png", "two words")
    assert list(tab.labels().values()) == ["a", "b", "two words"]
    assert (pile / name).read_text() == content and trained_on(pile) == tab.labels()


def test_labels_in_names_and_in_archives_open_too(pets, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "pets", "zip", pets))
    (tab := Tab(archive)).give("cat/0.png", "dog")
    assert trained_on(tmp_path / "pets.labels.csv", images=archive) == tab.labels()
    assert Tab(archive).labels() == tab.labels() and len(tab.labels()) == 8
    named = lay(tmp_path / "named", [path.replace("/", "_") for path in IN_CLASSES])
    (tab := Tab(named, label_from="^[a-z]+")).give("cat_0.png", "dog")
    assert trained_on(named) == Tab(named, label_from="^[a-z]+").labels() == tab.labels()


@pytest.mark.parametrize(
    "content", ["", "path,label", "\ufeffimage;diagnosis\r\n", "file,class\n0.png,\n"]
)
def test_a_table_with_no_labels_yet_is_filled(pile, content):
    (pile / "labels.csv").write_bytes(content.encode())
    (tab := Tab(pile)).give("1.png", "a")
    assert (pile / "labels.csv").read_bytes().startswith(content.encode())
    assert trained_on(pile) == tab.labels() == {f"{pile}/1.png": "a"}


def test_a_table_elsewhere_keeps_the_rows_of_other_images(pile, tmp_path):
    (table := tmp_path / "all.csv").write_text("path,label\npile/0.png,old\ngone/0.png,old\n")
    (tab := Tab(pile, table)).give("1.png", "old")
    tab.edit("rename_class", "old", "new")
    assert table.read_text() == "path,label\npile/0.png,new\ngone/0.png,new\npile/1.png,new\n"


@pytest.mark.parametrize("restore", [True, False])
def test_labels_that_an_older_copy_dropped_are_offered_back(pile, restore):
    (tab := Tab(pile)).give("0.png", "a")
    older = (pile / "labels.csv").read_text()
    tab.give("0.png", "b")
    tab.give("1.png", "b")
    (pile / "labels.csv").write_text(older + "5.png,c\n")
    tab.give("2.png", "a")
    tab = Tab(pile)
    assert tab.state()["lost"] == {"count": 2, "names": "0.png, 1.png"}
    tab.edit("settle_lost", restore)
    assert list(tab.labels().values()) == list("bbac" if restore else "aac")
    assert tab.state()["lost"]["count"] == Tab(pile).state()["lost"]["count"] == 0


def test_a_locked_table_changes_nothing(pile, monkeypatch):
    (tab := Tab(pile)).give("0.png", "a")
    before, write = {path: path.read_bytes() for path in pile.iterdir()}, label_table.write_text

    def locked(path, text):
        if path.suffix == ".csv":
            raise DataError("Cannot write")
        write(path, text)

    monkeypatch.setattr(label_table, "write_text", locked)
    with pytest.raises(DataError):
        tab.give("1.png", "a")
    assert {path: path.read_bytes() for path in pile.iterdir()} == before
    assert len(tab.labels()) == 1 and not tab.state()["lost"]["count"]


def test_labels_with_no_recorded_origin_from_an_older_page_are_not_scored(pile):
    (pile / "labels.csv").write_text("path,label\n0.png,a\n1.png,b\n")
    (beside := pile / ".labels.csv.json").write_text(
        '{"classes": ["b", "a"], "skipped": ["2.png"]}'
    )
    tab = Tab(pile)
    assert tab.classes() == ["b", "a"] and tab.state()["skipped"] == 1
    assert not read_dataset(pile).verified.any()
    for damaged in ("{", json.dumps({"labels": {"0.png": 3}})):
        beside.write_text(damaged)
        for read in (read_dataset, Tab):
            with pytest.raises(DataError, match=r"\.labels\.csv\.json, .* is damaged"):
                read(pile)


def test_a_class_cannot_be_the_twin_of_another(pile):
    (tab := Tab(pile)).edit("add_class", "harbor")
    with pytest.raises(OptionError, match="already a class “harbor”"):
        tab.edit("add_class", " Harbor")
    tab.edit("rename_class", "harbor", "Harbor")
    assert tab.classes() == ["Harbor"]


def test_an_older_pages_few_labels_do_not_outrank_class_folders(pets):
    (pets / "labels.csv").write_text("path,label\ncat/0.png,cat\n")
    (pets / ".labels.csv.json").write_text('{"classes": ["cat"], "skipped": []}')
    assert len(trained_on(pets)) == 8 and Tab(pets).labels() == trained_on(pets)


def test_the_column_of_labels_may_be_renamed(pets):
    (tab := Tab(pets)).give("cat/0.png", "dog")
    (table := pets / "labels.csv").write_text(table.read_text().replace("label", "animal"))
    assert trained_on(pets) == tab.labels() and tab.labels()[f"{pets}/cat/0.png"] == "dog"


def test_rows_that_predict_left_unknown_have_no_label(pile):
    rows = "0.png,a,0.9,false\n1.png,b,0.9,false\n2.png,unknown,0.4,true\n"
    (pile / "labels.csv").write_text(f"path,label,probability,unknown\n{rows}")
    tab = Tab(pile)
    assert tab.labels() == trained_on(pile) and tab.classes() == ["a", "b"]


def test_cells_that_say_no_label_stay_unlabelled_beside_a_first_class(pile):
    rows = "".join(f"{number}.png,no_label\n" for number in range(8))
    (pile / "labels.csv").write_text(f"path,label\n{rows}")
    (tab := Tab(pile)).edit("add_class", "a")
    tab.give("0.png", "a")
    assert Tab(pile).labels() == trained_on(pile) == {str(pile / "0.png"): "a"}


def test_a_sorted_folders_unknown_images_await_their_labels(tmp_path):
    pile = lay(tmp_path / "sorted", ["a/0.png", "b/1.png", "unknown/2.png", "unknown/3.png"])
    tab = Tab(pile)
    assert tab.classes() == ["a", "b"]
    tab.give("2.png", "b")
    assert tab.labels() == trained_on(pile) and sorted(tab.labels().values()) == ["a", "b", "b"]


def test_renaming_a_class_in_a_spreadsheet_does_not_verify_its_proposals(pile):
    items = (tab := Tab(pile)).state()["images"]
    tab.answer([each | {"proposal": "a"} for each in items[:6]], lambda _: "a")
    tab.answer([each | {"drawn": True} for each in items[6:]], lambda _: "b")
    (table := pile / "labels.csv").write_text(table.read_text().replace(",a\n", ",c\n"))
    assert read_dataset(pile).verified.tolist() == [False] * 6 + [True] * 2
    tab.edit("settle_lost", False)
    assert read_dataset(pile).verified.tolist() == [False] * 6 + [True] * 2


def test_origins_say_nothing_of_another_column(pile):
    (pile / "labels.csv").write_text("path,label,size\n0.png,a,big\n1.png,,small\n")
    tab = Tab(pile)
    tab.answer([tab.state()["images"][1] | {"proposal": "a"}], lambda _: "a")
    assert read_dataset(pile).verified is not None
    assert read_dataset(pile, label_column="size").verified is None
