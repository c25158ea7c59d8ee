"""The labelling server and its page, on a folder made for the test."""

import io
import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import pytest
import tifffile
from image_files import save
from PIL import Image
from synthetic import stripes

from patchpool import DataError, load, read_dataset
from patchpool.labelling.label_table import LabelTable
from patchpool.labelling.server import serving
from patchpool.labelling.workspace import Workspace
from patchpool.shards import open_executor
from patchpool.training.options import Options

NAMES = ("<img src=x onerror=alert(1)>", "=across", 'é, "b"')
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def folder(tmp_path):
    for number, image in enumerate(stripes(30, shape=(32, 32, 3), noise=50)[0]):
        save(tmp_path / "pile" / f"{number:02}.png", image)
    return tmp_path / "pile"


def opened(folder):
    workspace = Workspace(
        str(folder), None, str(folder.parent / "model"), Options(preset="fast"), None, {}
    )
    with open_executor() as executor:
        workspace.encode(executor)
    return workspace


def ask(link, path, body=None, **headers):
    request = urllib.request.Request(
        link + path, None if body is None else json.dumps(body).encode(), headers
    )
    try:
        with OPENER.open(request) as response:
            content = response.read()
            return json.loads(content) if "json" in response.headers["content-type"] else content
    except urllib.error.HTTPError as error:
        return error.code


def give(workspace, rows, was=None, label=None):
    changes = [{"id": row, "was": was, "label": label or NAMES[row % 3]} for row in rows]
    return [each["changed"] for each in workspace.change(changes)["images"]]


def shown(workspace, name):
    return [
        item for section in workspace.view(name, None, 0)["sections"] for item in section["items"]
    ]


def test_from_clusters_to_proposals_doubts_and_a_model(folder):
    workspace, before = opened(folder), {path: path.read_bytes() for path in folder.iterdir()}
    for cluster in workspace.view("clusters", None, 0)["sections"]:
        assert len({item["id"] % 3 == 0 for item in cluster["items"]}) == 1
    for _ in range(2):
        give(workspace, [item["id"] for item in shown(workspace, "ask")])
    # The first and second diagonals are mirror images, so flips must not have been ignored.
    assert all(item["proposal"] == NAMES[item["id"] % 3] for item in shown(workspace, "proposals"))
    estimate = workspace.view("ask", None, 0)["estimate"]
    assert estimate["rate"] == 1 and 4 <= estimate["of"] < 20
    wrong = next(item["id"] for item in shown(workspace, "proposals") if item["id"] % 3)
    give(workspace, [wrong], label=NAMES[0])
    assert [item["id"] for item in shown(workspace, "doubtful")] == [wrong]
    assert "not drawn at random" in workspace.save()["warnings"][-1]
    assert set(load(workspace.output).classes_) == set(read_dataset(folder).labels) == set(NAMES)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_stale_tab_or_its_undo_replaces_nothing(folder):
    first, second = (Workspace(str(folder), None, None, Options(), None, {}) for _ in range(2))
    assert give(first, [0, 1]) == [True, True]
    assert give(second, [1, 2], label="other") == [False, True]
    assert give(first, [2], was=NAMES[2], label="undone") == [False]
    assert LabelTable(folder / "labels.csv").labels == {
        "00.png": NAMES[0],
        "01.png": NAMES[1],
        "02.png": "other",
    }


def test_a_users_own_table_keeps_its_rows_and_columns(folder):
    (folder / "labels.csv").write_text(
        "Label;file;note\nold;00.png;keep, me\n;01.png;x\nold;gone.png;y\n"
    )
    workspace = Workspace(str(folder), None, None, Options(), None, {})
    give(workspace, [1, 5], label="new")
    workspace.name_class("renamed", "old")
    expected = 'Label,file,note\nrenamed,00.png,"keep, me"\nnew,01.png,x\n'
    expected += "renamed,gone.png,y\nnew,05.png,\n"
    assert (folder / "labels.csv").read_text() == expected
    (folder / "labels.csv").write_text("file,width\n00.png,3\n")
    with pytest.raises(DataError, match="Name another with `labels`"):
        LabelTable(folder / "labels.csv")


def test_deep_images_of_many_bands_are_visible(tmp_path):
    images = stripes(4, shape=(16, 16, 7))[0].astype(np.uint16) * 8 + 9000
    for number, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{number:02}.tif", np.moveaxis(image, 2, 0))
    picture = Workspace(str(tmp_path), None, None, Options(), None, {}).picture(0, 256, None)
    grey = np.asarray(Image.open(io.BytesIO(picture)).convert("L"))
    assert grey.std() > 25 and np.corrcoef(grey.ravel(), images[0].mean(axis=2).ravel())[0, 1] > 0.9


def test_only_its_own_page_is_answered(folder):
    with serving(Workspace(str(folder), None, None, Options(), None, {}), 0, browser=False) as link:
        origin, change = (
            "http://" + urlsplit(link).netloc,
            {"changes": [{"id": 0, "was": None, "label": "a"}]},
        )
        assert urlsplit(link).hostname == "127.0.0.1"
        assert {ask(origin, path) for path in ("/", "/wrong/state", "/wrong/image/0")} == {403}
        assert ask(link, "state", Host="other.test") == 400
        assert (
            ask(link, "labels", change, Origin="http://other.test")
            == ask(link, "labels", change, Origin="null")
            == 403
        )
        assert {ask(link, path) for path in ("image/90", "image/-1", "00.png", "labels.csv")} == {
            400,
            404,
        }
        assert ask(link, "labels", {"changes": [{"id": -1}]}) == ask(link, "labels", [1]) == 400
        assert not (folder / "labels.csv").exists()
        assert ask(link, "labels", change, Origin=origin)["images"][0]["changed"]


def test_a_killed_server_loses_nothing(folder):
    command = [sys.executable, "-m", "patchpool", "label", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder.parent) as server:
        try:
            link = server.stdout.readline().split()[-1]
            ask(link, "class", {"name": "empty"})
            ask(link, "labels", {"changes": [{"id": 7, "was": None, "label": "a"}]})
        finally:
            server.kill()
    state = Workspace(str(folder), None, None, Options(), None, {}).state()
    assert state["classes"] == [{"name": "empty", "images": 0}, {"name": "a", "images": 1}]


def test_chromium_labels_from_the_keyboard(folder):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    workspace, faults = opened(folder), []
    with serving(workspace, 0, browser=False) as link, sync_playwright() as tool:
        page = tool.chromium.launch(executable_path=chromium).new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "request", lambda request: request.url.startswith(link) or faults.append(request.url)
        )
        page.goto(link)
        expect(page.locator("section h2").first).to_contain_text("Cluster 1")
        for name in NAMES:
            page.keyboard.press("c")
            page.keyboard.type(name + "\n")
        expect(page.locator("#classes bdi")).to_have_text(list(NAMES))
        for key in "a1":
            page.keyboard.press(key)
        expect(page.locator("#labelled")).to_have_text(
            str(page.locator("section").first.locator(".card").count())
        )
        for key in "u]":
            page.keyboard.press(key)
        expect(page.locator("#labelled")).to_have_text("0")
        expect(page.locator(".card")).to_have_count(20)
        for name in [card.get_attribute("title") for card in page.locator(".card").all()]:
            page.keyboard.press(str(int(name[:2]) % 3 + 1))
        expect(page.locator(".card p").first).to_contain_text("%")
        page.keyboard.press("h")
        expect(page.locator("#zoom-image")).to_have_js_property("naturalWidth", 32)
        for key in ("Enter", "Escape"):
            page.keyboard.press(key)
        expect(page.locator("#labelled")).to_have_text("21")
        page.click("#save")
        page.click("#finish")
        assert workspace.finished.wait(10) and workspace.saved
    assert faults == []
    assert all(label == NAMES[int(key[:2]) % 3] for key, label in workspace.table.labels.items())
