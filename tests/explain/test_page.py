import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.errors import DataError
from patchpool.images import as_images
from patchpool.report import write_report
from patchpool.report.tables import Axis
from patchpool.shards import open_executor
from patchpool.stats.thresholds import Threshold

NAMES = np.array(["<script>", '"><img src=x>', "划痕" + "w" * 200])


@pytest.fixture(scope="module")
def trained():
    images, _ = stripes()
    labels = NAMES[np.arange(60) % 3]
    return fit(images, labels, **SMALL).model, images, labels


@pytest.fixture
def report(tmp_path):
    def write(model, images, labels, held_out=True, **options):
        path = tmp_path / "report.html"
        with open_executor(threads=1) as executor:
            write_report(
                model, as_images(images), labels, path, executor, held_out=held_out, **options
            )
        return path.read_text(encoding="utf-8")

    return write


def section(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_names_break_only_between_words_and_figures_are_explained(trained, report):
    names = np.array(["late_blight", "AnnualCrop", "erythroblast"])
    model = replace(trained[0], task=replace(trained[0].task, classes=names))
    page = report(model, trained[1], names[np.arange(60) % 3])
    for name in ("late_<wbr>blight", "Annual<wbr>Crop", "erythroblast"):
        assert f"<bdi>{name}</bdi>" in section(page, "classes")
    assert "overflow-wrap: anywhere" not in page  # It lets a table squeeze a name to one letter.
    assert {"AUROC", "Average precision"} < set(re.findall("<dt>(.*?)<", section(page, "terms")))


def test_it_says_whether_the_images_were_held_out(trained, report):
    for held_out in (True, False):
        page = report(trained[0], stripes(seed=1)[0], trained[2], held_out=held_out)
        assert ("Held-out images." in page) == held_out
        assert ("Not known to be held out." in page) != held_out
    assert "Held-out images." not in report(*trained, held_out=True)


def test_wrong_labels_show_in_every_figure(trained, report):
    model, images, labels = trained
    labels, positive = labels.copy(), model.task.classes.tolist().index(NAMES[1])
    labels[[0, 3]], labels[6] = NAMES[1], "new"
    page = report(
        replace(model, task=replace(model.task, threshold=Threshold(positive, 0.5, 0.9))),
        images,
        labels,
    )
    assert "Accuracy 95.0%" in words(page)
    assert "Misses 2 of 22" in words(section(page, "threshold"))
    assert "False alarms 0 of 38" in words(section(page, "threshold"))
    assert f"{NAMES[1]} 20 2 0" in words(section(page, "confusion"))
    assert "new not in the model 1 0.0%" in words(section(page, "classes"))
    assert sorted(re.findall(r"<small>image (\d+)", section(page, "mistakes"))) == ["0", "3", "6"]


def test_unreadable_images_stop_it_or_are_counted(trained, report, tmp_path):
    model, images, labels = trained
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    paths[0].write_bytes(b"not an image")
    for path, image in zip(paths[1:], images[1:], strict=False):
        Image.fromarray(image).save(path)
    with pytest.raises(DataError, match=r"0\.png"):
        report(model, paths, labels[:3])
    assert not (tmp_path / "report.html").exists()
    page = report(model, paths, labels[[0, 1, 1]], skip_unreadable=True)
    assert "unreadable: 1 image" in page
    assert "2.png" in section(page, "mistakes") and "1.png" not in section(page, "mistakes")
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    ("history", "charts"),
    [
        ([], 0),
        ([{"features": 9, "atoms": 4, "accuracy": 0.5}], 0),
        ([{"features": 9, "atoms": 4}, {"features": 20, "atoms": 8}], 0),
        ([{"features": 9 * n, "atoms": n} for n in range(1, 5)], 1),
        ([{"features": 9 * n, "atoms": n, "accuracy": 1.0} for n in range(1, 5)], 3),
    ],
)
def test_any_history_is_drawn(trained, report, history, charts):
    page = report(
        replace(trained[0], record=replace(trained[0].record, history=history)), *trained[1:]
    )
    assert (section(page, "selection").count("<svg") if 'id="selection"' in page else 0) == charts


def test_a_regressor_has_its_own_sections(trained, report):
    values = np.c_[np.arange(60) % 3, np.arange(60) % 3 == 1].astype(float)
    model = fit(trained[1], values, regression=True, **SMALL).model
    values[7, 1] = 50
    page = report(model, trained[1], values)
    assert section(page, "predictions").count("<circle") == 120
    assert re.search(r"value_2: 50 predicted as \S+ image 7", words(section(page, "mistakes")))
    assert "Confusion" not in page


def test_many_classes_keep_the_page_small(trained, report):
    model, images, _ = trained
    rng, classes = generator(0), np.arange(200)
    weights = rng.normal(size=(len(model.encoder.features), 200)).astype(np.float32)
    head = replace(model.head, weights=weights, bias=np.zeros(200, np.float32))
    model = replace(model, task=replace(model.task, classes=classes), head=head)
    page = report(model, np.tile(images, (10, 1, 1, 1)), np.arange(600) % 200)
    assert section(page, "classes").count("<bdi>") == 200
    assert len(page) < 1_500_000


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=4))
def test_an_axis_spans_its_values(values):
    ticks = Axis.over("", np.array(values)).ticks
    slack = 1e-6 * (ticks[-1] - ticks[0])
    assert ticks[0] - slack <= min(values) <= max(values) <= ticks[-1] + slack
    assert ticks[0] < ticks[-1]


# The report has no script, so a page around it measures it, at a phone's and a desktop's width.
PROBE = """<!doctype html><meta charset="utf-8"><pre id="found"></pre>
<iframe width="360" srcdoc="PAGE"></iframe><iframe width="1280" srcdoc="PAGE"></iframe>
<script>onload = () => found.textContent = JSON.stringify([0, 1].map(index => {
  const page = frames[index].document, root = page.documentElement;
  return {
    overflow: root.scrollWidth - root.clientWidth,
    scripts: page.scripts.length,
    pictures: [...page.images].map(each => each.naturalWidth > 0 && each.src.startsWith("data:")),
    names: [...page.querySelectorAll("#classes bdi")].map(each => each.innerText),
    styled: frames[index].getComputedStyle(page.querySelector(".tiles")).display,
  };
}))</script>""".replace("\n", " ")


def test_chromium_shows_it_offline_at_phone_and_desktop_widths(trained, report, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    model, images, labels = trained
    page = report(model, images, np.roll(labels, 1))
    assert not re.search(r"https?:|href=|url\(|@import", page)
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.replace("PAGE", html.escape(page)), encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    if os.name == "posix" and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    phone, desk = json.loads(html.unescape(re.search('id="found">(.*?)</pre>', dom.stdout)[1]))
    for found in (phone, desk):
        assert (found["overflow"], found["scripts"], found["styled"]) == (0, 0, "grid")
        assert len(found["pictures"]) > 30 and all(found["pictures"])
        assert set(NAMES[:2]) < set(found["names"])
