"""The labelling server's guards, and the command that starts it."""

import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from label_tab import Tab, ask, lay, opened

from patchpool.cli import run
from patchpool.labelling.routes import label_routes
from patchpool.labelling.server import serving


@pytest.fixture
def pile(tmp_path):
    return lay(tmp_path / "pile", [f"{number}.png" for number in range(9)])


def test_only_its_own_page_is_answered(pile):
    with serving("label.html", label_routes(opened(pile)), 0, browser=False) as link:
        origin, change = "http://" + urlsplit(link).netloc, {"name": "a"}
        assert urlsplit(link).hostname == "127.0.0.1"
        assert {ask(origin, path) for path in ("/", "/wrong/state", "/wrong/image/0")} == {403}
        assert ask(link, "state", {}, Host="other.test") == 400
        for other in ("http://other.test", "null"):
            assert ask(link, "class/add", change, Origin=other) == 403
        paths = ("image/9", "image/-1", "0.png", "labels.csv")
        assert {ask(link, path) for path in paths} == {400, 404}
        for body in (
            {"changes": [{"id": -1}]},
            [1],
            {"changes": [{"id": 0, "was": "", "label": 1}]},
        ):
            assert ask(link, "mark", body) == 400
        assert ask(link, "class/add", {"name": 3}) == ask(link, "view", {"name": "other"}) == 400
        assert len(list(pile.iterdir())) == 9
        assert ask(link, "class/add", change, Origin=origin) == {"step": 0, "refused": 0}


def test_a_killed_server_loses_nothing(pile):
    (pile / "mine.csv").write_text("image,by,diagnosis\n0.png,x,a\n")
    command = [sys.executable, "-m", "patchpool", "label", pile, "--no-browser"]
    command += ["--label-column", "diagnosis"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=pile.parent) as server:
        try:
            link = server.stdout.readline().split()[-1]
            ask(link, "class/add", {"name": "empty"})
            ask(link, "mark", {"changes": [{"id": 7, "was": "", "label": "a"}]})
        finally:
            server.kill()
    classes = Tab(pile).state()["classes"]
    assert classes == [{"name": "a", "images": 2}, {"name": "empty", "images": 0}]
    assert (pile / "mine.csv").read_text() == "image,by,diagnosis\n0.png,x,a\n7.png,,a\n"


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("image,by,diagnosis\n0.png,x,a\n1.png,y,b\n", [], "choose with --label-column"),
        ("path,label\n0.png,é\n".encode("cp1252"), [], "save it as CSV UTF-8"),
        ("path,label\n0.png,a\n", ["--regression"], "--regression does not apply"),
        ("path,label\n0.png,a\n", ["--labels", "x.json"], "x.json"),
        ("path\n0.png\n", [], "holds labels"),
    ],
)
def test_a_table_that_cannot_be_kept_is_refused_untouched(pile, capsys, table, flags, message):
    content = table if isinstance(table, bytes) else table.encode()
    (pile / "labels.csv").write_bytes(content)
    assert run(["label", str(pile), "--no-browser", *flags]) != 0
    assert message in capsys.readouterr().err and (pile / "labels.csv").read_bytes() == content
