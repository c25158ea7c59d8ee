"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from discs import briefly, discs, write_pairs
from PIL import Image
from synthetic import stripes, tagged

from patchpool import __version__
from patchpool.cli import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.M | re.S)
LINK = re.compile(r"""\]\(([^)\s]+)[^)]*\)|(?:src|href)="([^"]+)"|^\[[^]]+\]: +(\S+)""", re.M)


def examples(page):
    """Yield the language and code of each Python block and each `patchpool` command, in order."""
    text = (ROOT / page).read_text("utf-8")
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        if block["language"] == "python":
            # Padded, so that a traceback shows the page's own line.
            yield "python", "\n" * text.count("\n", 0, block.start("code")) + code
        elif block["language"] == "sh":
            lines = code.replace("\\\n", " ").splitlines()
            yield from (("sh", line) for line in lines if line.startswith("patchpool "))


def prose(path):
    return BLOCK.sub("", path.read_text("utf-8"))


def anchors(path):
    """Name a page's headings as GitHub does."""
    headings = re.findall(r"^#+ +(.+)$", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """What pages take the reader to have: some folders of images, and `parts.safetensors`."""
    folder = tmp_path_factory.mktemp("reader")
    for name in (
        "parts/good",
        "parts/scratched",
        "new",
        "leaves",
        "patients/healthy",
        "patients/ill",
    ):
        (folder / name).mkdir(parents=True)
    for number, image in enumerate(stripes(30, 2, (32, 32, 3))[0]):
        name = ("good", "scratched")[number % 2]
        Image.fromarray(image).save(folder / "parts" / name / f"{number}.png")
    for number, image in enumerate(stripes(30, 2, (32, 32, 3), seed=1)[0]):
        Image.fromarray(image).save(folder / "new" / f"{number}.png")
        diagnosis = folder / "patients" / ("healthy", "ill")[number % 2]
        Image.fromarray(image).save(diagnosis / f"p{number % 10}_{number}.png")
    images, tags = tagged(60)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / "leaves" / f"{number}.png")
    rows = [f"{number}.png,{rust},{miner}" for number, (rust, miner, _) in enumerate(tags)]
    (folder / "leaves" / "tags.csv").write_text("\n".join(["path,rust,miner", *rows]))
    write_pairs(folder / "cells", *discs(6))
    assert run(["train", str(folder / "parts"), "-o", str(folder / "parts.safetensors")]) == 0
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
@briefly()
def test_the_examples_run(page, readers_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_folder, tmp_path / "reader"))
    names = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, ROOT / page, "exec"), names)
        else:
            assert run(shlex.split(code, comments=True)[1:]) == 0, code


def test_the_readme_leads_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


def test_the_changelog_starts_with_this_version():
    assert re.findall(r"^## ([\d.]+)$", prose(ROOT / "CHANGELOG.md"), re.M)[0] == __version__


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_relative_links_lead_to_files_and_headings(page):
    path, broken = ROOT / page, []
    for link in map("".join, LINK.findall(re.sub(r"`[^`\n]*`", "", prose(path)))):
        parts = urlsplit(unquote(link))
        if parts.scheme:
            continue
        target = path.parent / parts.path if parts.path else path
        names_heading = parts.fragment and target.suffix == ".md"
        if not target.exists() or (names_heading and parts.fragment not in anchors(target)):
            broken.append(link)
    assert broken == []
