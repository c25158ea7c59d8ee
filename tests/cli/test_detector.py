"""The anomaly detector, through Python, every command and ONNX."""

import csv
import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from image_files import save
from PIL import Image
from scipy.ndimage import gaussian_filter
from seeds import generator
from sklearn.base import clone, is_outlier_detector
from synthetic import parts

from patchpool import ModelFileError, PatchPoolAnomalyDetector, load
from patchpool.anomaly.frames import fit_frames
from patchpool.export import export_onnx
from patchpool.model.frame_check import appearance
from patchpool.model.storage import load_model, save_model
from patchpool.tasks.anomalies import findings

HOLE = np.zeros((96, 128), np.uint8)
HOLE[44:53, 70:79] = 255


def holds_the_hole(box, scale=1):
    left, top, right, bottom = np.divide(box, scale)
    return (
        left <= 73
        and top <= 47
        and right >= 75
        and bottom >= 49
        and (right - left) * (bottom - top) < 900
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("line")
    good = np.r_[parts(48), parts(2, seed=3, flawed=True)][np.r_[:20, 48, 20:35, 49, 35:48]]
    for name, images in {
        "train/good": good,
        "test/good": parts(10, 1),
        "test/hole": parts(6, 2, flawed=True),
    }.items():
        for number, image in enumerate(images):
            save(root / name / f"{number:02}.png", image)
    for number in range(6):
        save(root / f"ground_truth/hole/{number:02}_mask.png", HOLE)
    return root


@pytest.fixture(scope="module")
def trained(cli, folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "model"
    return path, cli(
        "train", folder, "--anomaly", "-o", path, "--json", "--report", path.with_name("page.html")
    )


@pytest.fixture(scope="module")
def turning():
    images = np.r_[parts(40, turned=True), parts(4, 1, turned=True, flawed=True)]
    return PatchPoolAnomalyDetector(n_jobs=1).fit(images, np.repeat([1, -1], [40, 4]))


def test_flaws_are_found_though_two_lay_among_the_good(trained):
    path, found = trained
    values = found.values
    assert values["auroc"] == 1 and values["pixel_auroc"] > 0.98 and values["aupro"] > 0.9
    assert values["test"]["misses"]["count"] == 0
    rejected = np.mean(load(path).predict(parts(100, 11)) == -1)
    assert rejected <= min(values["expected"]["false_alarms"]["interval"][1], 0.1)
    assert "Too few" not in found.err and "20.png" in found.err and "for flawed" in found.err
    assert values["confirmed"]["false_alarms"] > 0.05 and values["confirmed"]["more_images"] > 250
    assert values["position_matters"] and "any angle" not in values["symmetry"]
    assert "Flaws that were caught" in path.with_name("page.html").read_text()


def test_the_file_does_not_depend_on_threads_or_on_a_flat_folder(cli, trained, folder, tmp_path):
    assert (
        cli("train", folder / "train/good", "--anomaly", "-o", tmp_path / "m", "--threads=1").status
        == 0
    )
    assert (tmp_path / "m").read_bytes() == trained[0].read_bytes()


def test_predict_gives_boxes_masks_and_sorted_copies(cli, trained, folder, tmp_path):
    command = "predict", trained[0], folder / "test", "--masks", tmp_path / "masks"
    rows = cli(*command, "--json", "--sort", tmp_path / "sorted").rows
    assert all(row["label"] == "anomaly" and holds_the_hole(*row["boxes"]) for row in rows[10:])
    assert all(row["anomalous"] == bool(row["boxes"]) for row in rows)
    mask = np.asarray(Image.open(tmp_path / "masks/hole/00.png"))
    assert mask.shape == HOLE.shape and mask[48, 74] == 255 and mask.mean() < 20
    assert len(list((tmp_path / "sorted").glob("*/*.png"))) == 16
    assert list(csv.DictReader(cli(*command, "--csv").out.splitlines()))[-1]["label"] == "anomaly"
    refused = cli("predict", trained[0], folder / "test", "--masks", folder / "test")
    assert refused.status == 2 and "would be replaced" in refused.err


def test_each_image_is_outlined_once_for_all_outputs(cli, trained, folder, tmp_path):
    outputs = "--masks", tmp_path / "masks", "--objects", tmp_path / "objects.csv"
    with mock.patch.object(findings, "find_hills", wraps=findings.find_hills) as outlining:
        assert cli("predict", trained[0], folder / "test/hole", *outputs).status == 0
    assert outlining.call_count == 6


def test_explain_inspect_evaluate_scan_and_threshold(cli, trained, folder, tmp_path):
    path, new = trained[0], tmp_path / "new"
    assert len(cli("explain", path, folder / "test/hole", "-o", tmp_path, "--json").rows) == 6
    assert Image.open(tmp_path / "05.png").text["Title"] == "ANOMALY: 1 flaw found"
    assert "False alarms" in cli("inspect", path).out
    assert cli("evaluate", path, folder, "--json").values["aupro"] == trained[1].values["aupro"]
    assert "was trained on" in cli("evaluate", path, folder / "train").err
    scene = save(tmp_path / "scene.tif", np.hstack([*parts(1, 5), *parts(1, 6, flawed=True)]))
    assert cli("scan", path, scene, "-o", tmp_path / "map.png").status == 0
    assert np.asarray(Image.open(tmp_path / "map.png")).tolist() == [[0, 1]]
    looser = cli("threshold", path, "--false-alarms=0.3", "-o", new, "--json").values
    assert (
        load_model(new).task.threshold.value
        == looser["threshold"]["score"]
        < load_model(path).task.threshold.value
    )
    assert "no flawed image" in cli("threshold", path, "--recall=0.9").err


def test_a_threshold_from_new_images_or_by_hand(cli, trained, folder, tmp_path):
    path, new = trained[0], tmp_path / "new"
    scores = [row["score"] for row in cli("predict", path, folder / "test", "--json").rows]
    found = cli("threshold", path, folder / "test/good", "-o", new, "--json").values
    assert found["threshold"]["false_alarms"] == 0.01 and found["expected"]["images"] == 10
    assert max(scores[:10]) < load_model(new).task.threshold.value < min(scores[10:])
    found = cli("threshold", path, folder, "--recall=0.9", "--json").values["expected"]
    assert (found["misses"]["of"], found["misses"]["count"], found["false_alarms"]["count"]) == (
        6,
        0,
        0,
    )
    assert "set by hand" in cli("threshold", path, "--score=9000", "-o", new).out
    assert load(new).predict([parts(1, 2, flawed=True)[0], 0 * parts(1)[0]]).tolist() == [1, -1]
    assert "trained on all these images" in cli("threshold", path, folder / "train").err
    assert max(
        each["threshold"] for each in cli("threshold", path, "--json").values["trade_offs"]
    ) < min(scores[10:])
    assert "--score must be below" in cli("threshold", path, "--score=nan").err
    for number, image in enumerate(parts(3, 1)):
        save(tmp_path / f"dim/{number}.png", image // 2)
    assert "unfamiliar frames" in cli("threshold", path, tmp_path / "dim").err


def test_a_bad_frame_is_rejected_everywhere_with_its_reason(cli, trained, tmp_path):
    (image,), detector = parts(1, 7), load(trained[0])
    frames = {
        "blank": 0 * image + 128,
        "blurred": gaussian_filter(image, (2, 2, 0)),
        "bright": (image * 1.25).clip(0, 255).astype(np.uint8),
        "dark": (image * 0.7).astype(np.uint8),
        "moved": np.roll(image, 14, axis=1),
    }
    for reason, frame in frames.items():
        save(tmp_path / f"in/{reason}.png", frame)
    for _ in range(2):  # Its own table may be replaced.
        assert (
            cli("predict", trained[0], tmp_path / "in", "--csv", tmp_path / "in/a.csv").status == 0
        )
    rows = cli("predict", trained[0], tmp_path / "in", "--json").rows
    assert [row["reason"] for row in rows] == list(frames)
    assert all(row["anomalous"] and row["unfamiliar"] for row in rows)
    assert (detector.decision_function(list(frames.values())) < 0).all()
    slight, heavy = (gaussian_filter(image, (blur, blur, 0)) for blur in (0.8, 5))
    assert [each.reason for each in detector.detect([slight, heavy])] == ["blurred"] * 2
    cli("explain", trained[0], tmp_path / "in/dark.png", "-o", tmp_path / "dark.png")
    assert Image.open(tmp_path / "dark.png").text["Title"] == "ANOMALY: the frame is too dark"


def test_a_sharp_frame_with_a_broad_flaw_is_not_called_blurred():
    good = generator(0).normal(100, 5, (31, 64, 64, 1)).astype(np.float32)
    check = fit_frames([appearance(each) for each in good[1:]]).check
    flawed = good[0].copy()
    flawed[:, 28:36] += 40
    frames = good[0], flawed, *(gaussian_filter(each, (1, 1, 0)) for each in (good[0], flawed))
    faults = [check.fault(check.measures(*appearance(each))) for each in frames]
    assert faults == [None, "patchy", "blurred", "blurred"]


def test_ignored_places_small_flaws_and_real_units(cli, folder, tmp_path):
    ignore, model, table = np.zeros((192, 256), np.uint8), tmp_path / "m", tmp_path / "flaws.csv"
    ignore[:40, :60] = 255
    rules = (
        "--ignore",
        save(tmp_path / "ignore.png", ignore),
        "--pixel-size=0.5mm",
        "--min-area=20mm2",
    )
    told = cli("train", folder / "train", "--anomaly", *rules, "-o", model).out
    assert "80 pixels" in told and "patchpool threshold" in told and "review" not in told
    images = parts(1, 7).repeat(4, axis=0)
    images[1, :20, :30] = 255
    images[2, 47:50, 72:75] = images[3, 41:55, 70:84] = 40
    for number, image in enumerate(images):
        save(tmp_path / f"in/{number}.png", image)
    for _ in range(2):
        rows = cli("predict", model, tmp_path / "in", "--json", "--objects", table).rows
    assert rows[0]["score"] == rows[1]["score"]
    assert [row["anomalous"] for row in rows[2:]] == [False, True]
    plain = load(model)
    plain.model_ = replace(plain.model_, task=plain.model_.task.for_thresholds())
    assert plain.predict(images[2:3]) == -1
    (flaw,) = (
        row for row in csv.DictReader(table.read_text().splitlines()) if "3.png" in row["path"]
    )
    assert 49 / 2 < float(flaw["area"]) < 49 * 2 and flaw["unit"] == "mm"
    assert (float(flaw["x"]), float(flaw["y"])) == pytest.approx((77, 48), abs=3)
    for mask, error in ((0 * ignore, "marks none"), (ignore[:60], "another shape")):
        given = save(tmp_path / "wrong.png", mask)
        said = cli("train", folder / "train", "--anomaly", "--ignore", given, "-o", model).err
        assert "wrong.png" in said and error in said


def test_a_chip_in_the_corner_of_a_turned_frame_gets_a_box(turning):
    images = parts(8, 9, turned=True)
    images[:, 2:9, 2:9] = 200
    assert all(max(each.boxes[0]) < 20 for each in turning.detect(images))


def test_a_set_with_no_readable_good_image_is_refused(cli, tmp_path):
    for number, image in enumerate(parts(9)):
        save(tmp_path / f"in/bad/{number}.png", image)
        save(tmp_path / f"in/good/{number}.png", image).write_bytes(b"broken")
    found = cli("train", tmp_path / "in", "--anomaly", "--skip-unreadable", "-o", tmp_path / "m")
    assert found.status == 1 and "0 that can be read" in found.err


def test_refusals_name_the_flag(cli, folder, train_set, trained, tmp_path):
    output = "-o", tmp_path / "m"
    assert "--anomaly" in cli("train", folder / "train", *output).err
    assert "Name each with --good" in cli("train", train_set, "--anomaly", *output).err
    assert "--atoms does not apply" in cli("train", folder, "--anomaly", "--atoms=9", *output).err
    assert (
        "needs some flawed images" in cli("train", folder, "--anomaly", "--recall=0.9", *output).err
    )
    assert "at least 8 good" in cli("train", folder / "test/hole", "--anomaly", *output).err
    assert "train it again" in cli("adapt", trained[0], folder, *output).err


@pytest.mark.parametrize(("kinds", "scored"), [(["hole"], True), (["hole", "dent"], False)])
def test_a_flat_folders_mask_must_fit_one_flawed_image(cli, trained, tmp_path, kinds, scored):
    for number in range(2):
        save(tmp_path / f"good/{number}.png", parts(2, 1)[number])
        save(tmp_path / f"mask/{number}.png", HOLE)
        for kind in kinds:
            save(tmp_path / f"{kind}/{number}.png", parts(2, 2, flawed=True)[number])
    values = cli("evaluate", trained[0], tmp_path, "--json").values
    assert (values.get("pixel_auroc", 0) > 0.9) == scored
    assert any("4 flawed images with no mask" in text for text in values["warnings"]) != scored


def test_good_parts_under_another_name_are_not_flaws_in_silence(cli, trained, tmp_path):
    for name, image in zip(("good", "test_good", "bad"), parts(3), strict=True):
        save(tmp_path / name / "0.png", image)
    asked = cli("train", tmp_path, "--anomaly", "-o", tmp_path / "model")
    assert asked.status == 1 and "test_good? Name each with --good" in asked.err
    warnings = cli("evaluate", trained[0], tmp_path, "--json").values["warnings"]
    assert any(text.startswith("test_good counted as flawed") for text in warnings)


def test_fit_predict_learns_flaws_as_fit_does(monkeypatch):
    class Reached(Exception):
        pass

    def train(images, flawed, *_, groups, **__):
        raise Reached(flawed.tolist(), groups)

    monkeypatch.setattr("patchpool.estimators.detector.train_detector", train)
    with pytest.raises(Reached) as reached:
        PatchPoolAnomalyDetector().fit_predict(parts(3), [1, -1, 1], groups=[4, 5, 6])
    assert reached.value.args == ([1, -1, 1], [4, 5, 6])


def test_scikit_learns_conventions_and_an_images_own_size(trained):
    detector, images = (
        pickle.loads(pickle.dumps(load(trained[0]))),
        np.r_[parts(1, 7), parts(1, 8, flawed=True)],
    )
    assert is_outlier_detector(detector) and not hasattr(clone(detector), "model_")
    assert detector.predict(images).tolist() == [1, -1]
    np.testing.assert_allclose(
        detector.decision_function(images), detector.score_samples(images) - detector.offset_
    )
    (found,) = detector.detect([images[1].repeat(3, axis=0).repeat(3, axis=1)])
    assert found.heat.shape == found.mask.shape == (288, 384) and holds_the_hole(found.boxes[0], 3)


def test_parts_at_any_angle_with_known_flaws(turning):
    assert "any angle" in turning.model_.record.symmetry
    assert turning.expected_["misses"]["of"] == 4
    good, flawed = (
        turning.score_samples(parts(12, 9, turned=True, flawed=each)) for each in (False, True)
    )
    assert flawed.max() < good.min()
    (found,) = turning.detect([np.rot90(parts(1, 8, flawed=True)[0], 2)])
    assert holds_the_hole(np.array([128, 96] * 2) - np.roll(found.boxes[0], 2))


@pytest.mark.parametrize("frame", [None, (96, 128)])
def test_the_graph_gives_the_scores_and_the_map(turning, tmp_path, frame):
    images = np.r_[parts(2, 9, turned=True), parts(1, 9, turned=True, flawed=True)][
        -1 if frame else 0 :
    ]
    images = images if frame else images.repeat(2, axis=1).repeat(2, axis=2)
    export_onnx(turning.model_, tmp_path / "m.onnx", frame=frame, heat_map=True)
    session, found = onnxruntime.InferenceSession(tmp_path / "m.onnx"), turning.detect(images)
    scores, decisions, maps = session.run(None, {"pixels": images.astype("f4" if frame else "u1")})
    np.testing.assert_allclose(scores, [each.score for each in found], atol=0.3, rtol=0.01)
    np.testing.assert_allclose(maps, [each.cells for each in found], atol=0.3)
    assert decisions.tolist() == [each.anomalous for each in found]


def test_a_detector_whose_parts_disagree_is_refused(turning, tmp_path):
    first, *others = (head := turning.model_.head).mixtures
    head = replace(head, mixtures=(replace(first, factors=first.factors[1:]), *others))
    save_model(replace(turning.model_, head=head), tmp_path / "m")
    with pytest.raises(ModelFileError, match="mixtures"):
        load_model(tmp_path / "m")
    record = replace(turning.model_.record, expected=turning.expected_ | {"auroc": []})
    save_model(replace(turning.model_, record=record), tmp_path / "m")
    with pytest.raises(ModelFileError, match="estimate"):
        load_model(tmp_path / "m")
