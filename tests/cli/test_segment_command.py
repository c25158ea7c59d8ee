import csv

import numpy as np
import pytest
from discs import briefly, discs, write_pairs
from PIL import Image
from scipy.ndimage import label

COLOURS = np.array([[0, 0, 0], [255, 40, 0], [0, 90, 255]], np.uint8)


@pytest.fixture(scope="module")
def cells(tmp_path_factory, cli):
    """A set whose masks are in colour, its test masks, and what `train --json` printed."""
    root, (images, masks) = tmp_path_factory.mktemp("cells"), discs(12)
    write_pairs(root / "data/train", images[:8], COLOURS[masks[:8]])
    write_pairs(root / "data/test", images[8:], COLOURS[masks[8:]])
    names = "--classes=#000000=ground,#ff2800==disc,#005aff=bar"
    with briefly(150):
        result = cli("train", root / "data", "--segment", names, "-o", root / "model", "--json")
    return root, masks[8:], result.values


def test_train_and_evaluate_agree(cli, cells):
    root, _, trained = cells
    assert trained["kind"] == "segmenter" and trained["mean_iou"] > 0.95
    assert trained["bytes"] < 1e6 and len(trained["expected"]["interval"]) == 2
    scored = cli("evaluate", root / "model", root / "data", "--json").values
    assert scored["by_class"] == trained["test"]["by_class"]
    assert "Mean IoU" in cli("inspect", root / "model").out


def test_predict_writes_masks_in_the_training_colours_and_tables_that_agree(cli, cells, tmp_path):
    root, masks, _ = cells
    outputs = "--masks", tmp_path / "masks", "--objects", tmp_path / "objects.csv"
    command = "predict", root / "model", root / "data/test/images", "--min-area=9", *outputs
    for _ in range(2):
        assert cli(*command, "--csv", tmp_path / "rows.csv").status == 0
    rows, objects = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("rows.csv", "objects.csv")
    )
    for number, (row, mask) in enumerate(zip(rows, masks, strict=True)):
        drawn = np.asarray(Image.open(tmp_path / f"masks/{number}.png"))
        assert np.mean(drawn == COLOURS[mask]) > 0.99
        own = [each for each in objects if (each["path"], each["class"]) == (row["path"], "'=disc")]
        assert int(row["count_=disc"]) == len(own) == label(mask == 1)[1]
        assert int(row["area_=disc"]) == (drawn == COLOURS[1]).all(axis=2).sum()
    again = "evaluate", root / "model", tmp_path / "masks", "--images", root / "data/test/images"
    assert cli(*again, "--json").values["mean_iou"] > 0.99


def test_an_unreadable_image_gets_its_row(cli, cells, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"\x89PNG")
    good = cells[0] / "data/test/images/0.png"
    result = cli("predict", cells[0] / "model", tmp_path / "broken.png", good, "--json")
    assert result.status == 1 and ["error" in row for row in result.rows] == [True, False]


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--segment", "--size=64"], "--size does not apply to --segment"),
        (["--segment", "--anomaly"], "does not apply to --anomaly"),
        (["--unlabelled=0"], "--unlabelled goes with --segment"),
        (["--min-area=9"], "--min-area goes with --anomaly or --segment"),
        (["--segment", "--classes=a,b"], "#ff2800"),
        ([], "--segment"),
    ],
)
def test_flags_that_do_not_fit_are_named(cli, cells, tmp_path, flags, says):
    result = cli("train", cells[0] / "data", "-o", tmp_path / "model", *flags)
    assert result.status and says in result.err


def test_a_classifier_refuses_to_measure(cli, model, test_set):
    assert "--split-touching does not" in cli("predict", model, test_set, "--split-touching").err
