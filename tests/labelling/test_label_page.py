"""The labelling page, in a real browser."""

import threading
from contextlib import ExitStack

import pytest
from label_tab import Tab, lay, watched_page
from playwright.sync_api import expect

from patchpool import progress
from patchpool.labelling import saving
from patchpool.labelling.routes import label_routes
from patchpool.labelling.server import serving

NAMES = ("<img src=x onerror=alert(1)>", "=across", 'é, "b"')
# Resolves once the page has done all that it has been asked to.
SETTLED = "import('./state.js').then(({ queue }) => queue.run(() => {}))"


class Desk:
    """A pile, its server, and a `page` on it. `tab` looks at the same workspace from behind."""

    def __init__(self, browser, pile, closing):
        self.tab, self.pile, self.faults = Tab(pile, encode=True), pile, []
        routes = label_routes(self.tab.workspace)
        self.link = closing.enter_context(serving("label.html", routes, 0, browser=False))
        self.context = closing.enter_context(browser.new_context())

    def open(self, view=None):
        self.page = page = watched_page(self.context, self.link, self.faults)
        self.settle()
        if view:
            self.click(f"#views [name={view}]")
        return page

    def settle(self):
        self.page.evaluate(SETTLED)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def type(self, text):
        self.page.keyboard.type(text)
        self.settle()

    def click(self, selector):
        self.page.locator(selector).first.click()
        self.settle()

    def cards(self, selector=".card"):
        return self.page.locator(selector).evaluate_all("all => all.map(each => each.title)")

    def labels(self):
        return {name.rpartition("/")[2]: label for name, label in self.tab.labels().items()}


def true_class(name):
    return int(name[:3]) % 3


@pytest.fixture
def make_desk(browser, tmp_path):
    """Make a pile whose first images have labels, and check afterwards that nothing went wrong."""
    desks = []

    def make(images=60, labelled=12, wrong=(), classes=NAMES):
        pile = lay(tmp_path / "pile", [f"{number:03}.png" for number in range(images)], side=24)
        if labelled:
            tab = Tab(pile)
            for name in classes:
                tab.edit("add_class", name)
            items = tab.state()["images"][:labelled]
            tab.answer(items, lambda item: classes[(item["id"] + (item["id"] in wrong)) % 3])
        desks.append(Desk(browser, pile, closing))
        return desks[-1]

    with ExitStack() as closing:
        yield make
    assert [fault for desk in desks for fault in desk.faults] == []


def test_a_newcomer_goes_from_clusters_to_a_saved_model(make_desk):
    page = (desk := make_desk(labelled=0)).open()
    expect(page.locator("section h2").first).to_contain_text("Cluster 1")
    desk.type("c" + "\n".join([*NAMES, "patches", ""]))
    expect(page.locator("#classes bdi")).to_have_text([*NAMES, "patches"])
    assert desk.labels() == {} and desk.tab.state()["skipped"] == 0

    desk.press("Escape", "a")
    selected = desk.cards("[aria-selected=true]")
    expect(page.locator("#selection")).to_have_text(f"{len(selected)} selected")
    expect(page.locator(".card img").first).to_have_css("opacity", "1")
    desk.press("1")
    assert desk.labels() == dict.fromkeys(selected, NAMES[0])
    desk.press("u")
    desk.click("#onward")
    desk.press(*(str(true_class(name) + 1) for name in desk.cards()))
    assert desk.labels() == {name: NAMES[true_class(name)] for name in desk.labels()}
    assert len(desk.labels()) == 20
    expect(page.locator(".card .proposal")).to_have_count(18)
    desk.press("h")
    expect(page.locator("#zoom-image")).to_have_js_property("naturalWidth", 24)
    desk.press("Escape")

    for title in ("Check", "Proposals", "Doubtful", "Labelled"):
        expect(page.locator("#onward")).to_contain_text(title)
        desk.click("#onward")
        if title == "Check":
            desk.press(*(str(true_class(name) + 1) for name in desk.cards()[:10]))
    desk.click("#save")
    text = page.locator("#saving-text")
    expect(text).to_contain_text("patchpool predict")
    expect(text).to_contain_text(str(desk.pile.parent / "model.safetensors"))
    expect(text).to_contain_text("(95% interval")
    page.click("#finish")
    assert desk.tab.workspace.saver.finished.wait(10) and desk.tab.workspace.saver.saved


def test_accepting_leaves_corrections_skips_and_labels_alone(make_desk):
    (desk := make_desk(wrong=[0])).open("proposals")
    first, second, *rest = desk.cards("section:first-child .card")
    desk.press("3", "s", "a", "Enter")
    labels = desk.labels()
    assert labels[first] == NAMES[2] and second not in labels
    assert {labels[name] for name in rest} == {NAMES[0]}
    desk.click("#views [name=labelled]")
    for section in range(3):
        desk.click(f"section:nth-child({section + 1}) .select-all")
    desk.press("Enter")
    assert desk.labels() == labels


def test_in_zoom_keys_act_on_the_picture_and_errors_show(make_desk):
    page = (desk := make_desk()).open("proposals")
    before, names = desk.labels(), desk.cards()
    desk.press(" ", "ArrowRight", " ", "ArrowRight", "z", "2")
    desk.type("cacr\n")
    assert desk.labels() == before | dict.fromkeys(names[2:4], NAMES[1])
    expect(page.locator("#zoom-name")).to_have_text(names[4])

    (desk.pile / "labels.csv").write_bytes(b"\xff")
    desk.press("Escape", "1")
    expect(page.locator("#zoom")).to_be_visible()
    expect(page.locator("#message")).to_contain_text("not UTF-8")
    page.locator("#message").hover()  # Fails if anything covers it.


def test_training_shows_progress_ignores_keys_and_can_be_cancelled(make_desk, monkeypatch):
    def endless(*_, **__):
        with progress.task("Learning atoms", 1000) as advance:
            while not threading.Event().wait(0.02):
                advance(1)

    monkeypatch.setattr(saving, "train", endless)
    page = (desk := make_desk()).open()
    before = desk.labels()
    page.click("#save")
    desk.press("a", "Enter", "1", "s")
    expect(page.locator("#saving-text")).to_have_text("Learning atoms")
    desk.click("text=Cancel")
    desk.tab.workspace.saver.job.thread.join(30)
    assert desk.tab.state()["job"] == {"phase": "cancelled"}
    assert desk.labels() == before and desk.tab.state()["skipped"] == 0


def test_keys_are_dropped_if_the_images_change_before_their_turn(make_desk):
    page = (desk := make_desk()).open()
    before, held = desk.labels(), []
    page.route("**/view", lambda request: held.append(request), times=1)
    with page.expect_request("**/view"):
        page.keyboard.type("n1")
    page.keyboard.type("2")
    held[0].continue_()
    desk.settle()
    assert desk.labels() == before


def test_undo_brings_back_the_last_image_of_a_batch_and_a_skip(make_desk):
    page = (desk := make_desk()).open("random")
    batch = desk.cards()
    desk.press(*"1" * 20)
    assert not set(desk.cards()) & set(batch)
    desk.press("u")
    assert desk.cards(".current") == batch[-1:]
    desk.press("2")
    labels, skipped = desk.labels(), desk.cards()[0]
    assert labels[batch[-1]] == NAMES[1] and len(labels) == 32

    desk.press("s", "u")
    assert desk.labels() == labels and desk.tab.state()["skipped"] == 0
    desk.press("s")
    desk.click("#skipped")
    assert desk.cards() == [skipped]
    desk.press("s")
    expect(page.locator("#skipped")).to_be_hidden()


def test_more_adds_what_is_not_shown_after_a_refit(make_desk):
    page = (desk := make_desk(images=300)).open("proposals")
    page.select_option("#only", NAMES[0])
    desk.settle()
    assert len(first := desk.cards()) == 60
    desk.press("a", "Enter")
    desk.click(".more")
    left = [item["name"] for item in desk.tab.view("proposals", only=NAMES[0])]
    assert left and desk.cards() == first + left


def test_a_second_tab_and_an_older_copy_lose_nothing(make_desk):
    page = (desk := make_desk()).open("random")
    stale = desk.tab.workspace.state([])
    page.route("**/state", lambda request: request.fulfill(json=stale))
    desk.tab.edit("rename_class", NAMES[0], "renamed")
    desk.press("1")
    expect(page.locator("#message")).to_contain_text("no longer a class")
    assert desk.tab.classes() == ["renamed", *NAMES[1:]] and len(desk.labels()) == 12
    page.unroute("**/state")
    expect(page.locator("#classes bdi").first).to_have_text("renamed")

    older = (desk.pile / "labels.csv").read_bytes()
    desk.press("1", "2")
    labels = desk.labels()
    (desk.pile / "labels.csv").write_bytes(older)
    expect(page.locator("#lost")).to_contain_text("changed 2 labels")
    desk.click("#restore")
    assert desk.labels() == labels and len(labels) == 14
    expect(page.locator("#lost")).to_be_hidden()


def test_a_hundred_classes_are_typed_merged_and_moved(make_desk):
    long = "a name that is far too long for one line under a thumbnail"
    classes = [long, "harbor", "tenniscourt", "harbor wall", *(f"kind {n}" for n in range(96))]
    page = (desk := make_desk(classes=classes)).open("ask")
    for selector in ("#save", "#new-class", "#find-class"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    cut = "all => all.filter(p => p.scrollWidth > p.clientWidth || p.scrollHeight > p.clientHeight)"
    assert page.locator(".proposal", has_text=long).count()
    assert page.locator(".card p").evaluate_all(cut) == []
    hue = "each => getComputedStyle(each).borderLeftColor"
    own = [page.locator(each, has_text=long).first.evaluate(hue) for each in (".proposal", ".give")]
    assert own[0] == own[1] != page.locator(".give").nth(1).evaluate(hue)

    names = desk.cards()
    desk.type("ctennis\nHarbor\nwall\nk95\nzzz\n")
    given = [desk.labels().get(name) for name in names[:5]]
    assert given == ["tenniscourt", "harbor", "harbor wall", "kind 95", None]
    desk.click("#new-class")
    desk.type("tennis\nHarbor\n\n")
    expect(page.locator("#message")).to_contain_text("already a class “harbor”")
    assert desk.tab.classes() == classes

    desk.click("[aria-label='Edit kind 95']")
    page.get_by_label("Place in the list").fill("1")
    desk.press("Enter")
    assert desk.tab.classes()[:2] == ["kind 95", long]
    desk.click("[aria-label='Edit harbor wall']")
    page.get_by_label("Merge into").select_option("harbor")
    desk.click("button:text-is('Merge')")
    assert desk.labels()[names[2]] == "harbor" and len(desk.tab.classes()) == 99
    desk.press("u", "u")
    assert desk.labels()[names[2]] == "harbor wall" and desk.tab.classes() == classes


def test_a_labelled_set_opens_on_doubts_that_can_be_settled_for_good(make_desk):
    page = (desk := make_desk(labelled=60, wrong=[0, 1])).open()
    expect(page.locator("#views [aria-pressed=true]")).to_have_text("Doubtful")
    kept, other = desk.cards()[:2]
    assert {kept, other} == {"000.png", "001.png"}
    labels = desk.labels()
    desk.press("r", "Shift+ArrowLeft", "Enter")
    assert desk.labels() == labels | {other: NAMES[true_class(other)]}
    desk.open()
    assert kept not in desk.cards()


def test_enter_reaches_the_images_after_tab_to_a_button(make_desk):
    page = (desk := make_desk()).open()
    page.focus("#next")
    desk.press("Enter")
    desk.press("Enter")
    assert len(desk.labels()) == 13
    desk.press("Shift+Tab", "ArrowRight", "Enter")
    assert len(desk.labels()) == 14
    width = page.locator(".card").first.bounding_box()["width"]
    desk.press(*"+" * 5)
    assert page.locator(".card").first.bounding_box()["width"] > 1.4 * width


def test_a_stopped_server_is_reported_and_no_label_is_pretended(make_desk):
    page = (desk := make_desk()).open()
    page.route("**/*", lambda request: request.abort())
    desk.press("1", "2")
    expect(page.locator("#message")).to_contain_text("The server has stopped")
    assert desk.cards(".current") == desk.cards()[:1] and not page.locator(".label").count()
    page.click("#save")
    expect(page.locator("#saving-title")).to_have_text("No model was saved")


def test_a_broken_file_is_explained_on_the_page(make_desk, tmp_path):
    (tmp_path / "pile").mkdir()
    (tmp_path / "pile" / "broken.png").write_bytes(b"not a picture")
    page = (desk := make_desk()).open()
    expect(page.locator("#total")).to_have_text("of 60")
    desk.click("text=1 unreadable")
    expect(page.locator(".card")).to_contain_text("broken.png: ")
