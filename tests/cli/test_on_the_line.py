"""Cropping, changing the threshold, sorting, counting, and a scene's legend."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from image_files import noise, save
from synthetic import stripes

from patchpool import load
from patchpool.model.storage import load_model, save_model


def test_only_the_crop_is_seen_at_any_size_of_the_same_shape(cli, small, tmp_path):
    images, labels = stripes(12)
    frames = noise(36, 40, 60, 3)
    frames[:, 10:34, 30:54] = images
    np.savez(data := tmp_path / "data.npz", images=frames, labels=labels)
    values = cli(
        "train", data, "-o", model := tmp_path / "m", "--crop", 30, 10, 54, 34, "--json", *small
    ).values
    assert values["size"] == [24, 24] and values["crop"]["width"] == 60
    classifier, changed = load(model), frames.copy()
    changed[:, :10] = changed[:, :, :30] = 0
    np.testing.assert_array_equal(
        classifier.predict_proba(changed), classifier.predict_proba(frames)
    )
    assert (classifier.predict(frames.repeat(2, axis=1).repeat(2, axis=2)) == labels).all()
    assert all(30 <= box.left < box.right <= 54 for box in classifier.explain(frames[0]).boxes)
    square = save(tmp_path / "square.png", noise(60, 60, 3))
    assert "another shape" in cli("predict", model, square).out
    assert "cannot scan" in cli("scan", model, square, "-o", tmp_path / "map.png").err
    assert "within the frames" in cli("train", data, "-o", model, "--crop", 0, 0, 61, 9).err


@pytest.fixture(scope="module")
def doubtful(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("doubtful")
    for name, seed, count in (("train", 0, 600), ("test", 1, 2000)):
        images, _ = stripes(count, 2, (16, 16), seed, noise=300)
        np.savez(folder / f"{name}.npz", images=images, labels=np.tile(["good", "crack"], count))
    assert (
        cli("train", folder / "train.npz", "-o", folder / "m", "--preset=fast", "--atoms=16").status
        == 0
    )
    return folder


@pytest.mark.parametrize(
    ("flag", "errors"), [("--recall=0.95", "misses"), ("--false-alarms=0.05", "false_alarms")]
)
def test_a_threshold_is_chosen_without_training_again(cli, doubtful, tmp_path, flag, errors):
    before = cli("evaluate", doubtful / "m", doubtful / "test.npz", "--json").values
    assert max(before["recalls"]) < 0.9
    assert (
        cli("threshold", doubtful / "m", flag, "-o", tmp_path / "m", "--json").values["positive"]
        == "crack"
    )
    found = cli("evaluate", tmp_path / "m", doubtful / "test.npz", "--json").values[errors]
    # A recall is promised with confidence. False alarms are on target on average, and 600 images
    # fix that rate to within 1.8 points.
    assert 0.01 < found["rate"] < (0.055 if errors == "misses" else 0.07)


def test_the_trade_offs_run_from_no_misses_to_no_false_alarms(cli, doubtful):
    rows = cli("threshold", doubtful / "m", "--json").values["trade_offs"]
    misses, alarms = ([row[name]["count"] for row in rows] for name in ("misses", "false_alarms"))
    assert (
        misses == sorted(misses) and alarms == sorted(alarms)[::-1] and misses[0] == alarms[-1] == 0
    )
    assert "False alarms" in cli("threshold", doubtful / "m").out


def test_a_model_with_no_held_out_scores_is_refused_with_the_reason(cli, doubtful, tmp_path):
    with pytest.warns(UserWarning):
        load(doubtful / "m").partial_fit(noise(2, 16, 16), ["good", "crack"]).save(tmp_path / "m")
    assert "adapted or updated" in cli("threshold", tmp_path / "m").err
    assert (
        "earlier release"
        in cli(
            "threshold", Path(__file__).parents[1] / "stored/version-1/threshold.safetensors"
        ).err
    )


def test_an_updated_model_gets_a_threshold_from_new_images_or_by_hand(cli, doubtful, tmp_path):
    path, data = tmp_path / "m", doubtful / "test.npz"
    with pytest.warns(UserWarning):
        load(doubtful / "m").partial_fit(noise(2, 16, 16), ["good", "crack"]).save(path)
    cli("threshold", path, "--score=0.9", "-o", tmp_path / "hand")
    rows = cli("predict", tmp_path / "hand", data, "--json").rows
    assert all((row["label"] == "crack") == (row["probabilities"]["crack"] >= 0.9) for row in rows)
    assert "must be a probability" in cli("threshold", path, "--score=3").err
    assert (
        "stale"
        not in cli("threshold", path, data, "--false-alarms=0.05", "-o", path, "--json").values
    )
    assert 0.03 < cli("evaluate", path, data, "--json").values["false_alarms"]["rate"] <= 0.05


def test_sorting_loses_nothing_and_stays_in_its_folder(cli, model, write_classes, tmp_path):
    renamed = replace(
        own := load_model(model),
        task=replace(own.task, classes=np.array(["../up", "Unknown", ".._up"])),
    )
    save_model(renamed, tmp_path / "m")
    for day in (1, 2):
        write_classes(tmp_path / "new" / f"day{day}", per_class=2, seed=day)
    save(tmp_path / "new/day1/blank.png", np.zeros((24, 24, 3), np.uint8))
    (tmp_path / "new/day1/broken.png").write_text("text")
    (mine := tmp_path / "out/unreadable/broken.png").parent.mkdir(parents=True)
    mine.write_text("mine")
    originals = sorted(path.read_bytes() for path in (tmp_path / "new").rglob("*.png"))
    for _ in range(2):
        found = cli(
            "predict",
            tmp_path / "m",
            tmp_path / "new",
            "--sort",
            tmp_path / "out",
            "--group-from",
            r"/(day\d)/",
        )
        copies = [path.read_bytes() for path in (tmp_path / "out").glob("*/*")]
        assert sorted(copies) == sorted([*originals, b"mine"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "new", "out"]
    assert (
        len(list((tmp_path / "out").iterdir())) == 5
        and (tmp_path / "out/unfamiliar/blank.png").exists()
    )
    assert (
        "14 images: " in found.err and "day2  6 images" in found.err and "1 unreadable" in found.err
    )


def test_one_call_gives_every_answer(model):
    classifier, images = load(model), stripes(2, seed=4)[0]
    found = classifier.answer(images)
    for own, method in zip(
        found, ("predict", "predict_proba", "novelty", "unfamiliar"), strict=True
    ):
        np.testing.assert_array_equal(own, getattr(classifier, method)(images))


@pytest.mark.parametrize(
    ("crs", "step", "area"), [("EPSG:32633", 10, 57_600), ("EPSG:4326", 1e-4, 35_600)]
)
def test_a_geotiff_has_names_colours_probabilities_and_areas(cli, model, tmp_path, crs, step, area):
    pixels, place = np.hstack(stripes(1, seed=3)[0]), rasterio.Affine(step, 0, 10, 0, -step, 60)
    with rasterio.open(
        tmp_path / "scene.tif", "w", "GTiff", 72, 24, 3, crs, place, "uint8"
    ) as scene:
        scene.write(np.moveaxis(pixels, 2, 0))
    command = "scan", model, tmp_path / "scene.tif", "-o", tmp_path / "map.tif"
    values = cli(*command, "--colour=rising=navy", "--probability-band", "--json").values
    assert [each["area"] for each in values["legend"]] == pytest.approx([area] * 3, rel=0.01)
    with rasterio.open(tmp_path / "map.tif") as drawn:
        assert drawn.tags()["CLASS_2"] == "rising" and drawn.colormap(1)[2] == (0, 0, 128, 255)
        expected = load(model).predict_proba(stripes(1, seed=3)[0]).max(axis=1)
        np.testing.assert_allclose(drawn.read(2)[0], 100 * expected, atol=0.51)
    assert (
        "Area, m²" in cli(*command).out and "not a colour" in cli(*command, "--colour=rising=x").err
    )
