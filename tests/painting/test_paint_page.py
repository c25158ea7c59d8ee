"""The painting page, in a real browser."""

from contextlib import ExitStack

import numpy as np
import pytest
from label_tab import watched_page
from painting.easel import Easel, down, lay
from playwright.sync_api import expect

from patchpool.labelling.server import serving
from patchpool.painting.routes import paint_routes

pytestmark = pytest.mark.slow

NAMES = ("<img src=x onerror=alert(1)>", 'é, "b"')
SETTLED = "import('./scene.js').then(({ queue }) => queue.run(() => {}))"
ON_SCREEN = """points => import('./viewer.js').then(({ map }) => points.map((point) => {
    const at = map.latLngToContainerPoint(point), box = map.getContainer().getBoundingClientRect();
    return { x: at.x + box.x, y: at.y + box.y };
}))"""
VIEW = "import('./viewer.js').then(({ map }) => [map.getZoom(), map.getCenter().lng])"
# The colour and opacity of one pixel of a layer's first tile, as the browser has decoded it.
SHOWS = """([layer, y, x, wanted]) => {
    const tile = document.querySelector(`img[src^="tile/${layer}/"]`);
    const canvas = new OffscreenCanvas(512, 512).getContext("2d");
    if (tile?.complete && tile.naturalWidth) canvas.drawImage(tile, 0, 0);
    return canvas.getImageData(x, y, 1, 1).data.join() === wanted.join();
}"""
ORANGE, BLUE, CLEAR, WHITE = (230, 159, 0, 255), (0, 114, 178, 255), (0,) * 4, (255,) * 4


class Desk:
    """A folder, its server, and a `page` on it. `easel` looks at the same studio from behind."""

    def __init__(self, browser, folder, closing):
        self.easel, self.faults = Easel(folder), []
        routes = paint_routes(self.easel.studio)
        self.server = closing.enter_context(ExitStack())
        self.link = self.server.enter_context(
            serving("paint.html", routes, 0, browser=False, package="patchpool.painting")
        )
        self.context = closing.enter_context(browser.new_context(has_touch=True))

    def open(self, *classes):
        for name in classes:
            self.easel.edit("add_class", name)
        self.page = watched_page(self.context, self.link, self.faults)
        self.input = self.context.new_cdp_session(self.page)
        self.press()
        return self.page

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.page.evaluate(SETTLED)

    def drag(self, points, button="left", pointer="mouse"):
        first, *others = self.page.evaluate(ON_SCREEN, points)
        held = {"button": button, "pointerType": pointer, "clickCount": 1}
        moves = [("mouseMoved", each) for each in others]
        for kind, at in [("mousePressed", first), *moves, ("mouseReleased", [first, *others][-1])]:
            self.input.send("Input.dispatchMouseEvent", {"type": kind, **at, **held})
        self.press()

    def touch(self, *fingers):
        paths = [self.page.evaluate(ON_SCREEN, points) for points in fingers]
        moments = [[at | {"id": n} for n, at in enumerate(own)] for own in zip(*paths, strict=True)]
        events = [("touchStart", moments[0][: n + 1]) for n in range(len(fingers))]
        for kind, points in [*events, *(("touchMove", m) for m in moments[1:]), ("touchEnd", [])]:
            self.input.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        self.press()

    def shows(self, layer, y, x, colour):
        for _ in range(600):
            if self.page.evaluate(SHOWS, [layer, y, x, colour]):
                return True
            self.page.wait_for_timeout(100)
        return False


@pytest.fixture
def desk(browser, tmp_path):
    with ExitStack() as closing:
        yield (made := Desk(browser, lay(tmp_path / "set"), closing))
    assert made.faults == []


def test_a_newcomer_goes_from_no_classes_to_a_saved_model(desk):
    with desk.easel.studio.tutor.running():
        page = desk.open()
        page.keyboard.type("\n".join([*NAMES, ""]))
        desk.press("Escape")
        expect(page.locator("#classes bdi")).to_have_text(NAMES)
        for image in range(2):
            for third in (0, 1):
                desk.press(str(third + 1))
                desk.drag(down(third))
            assert desk.shows("classes", 48, 5, ORANGE) and desk.shows("classes", 48, 55, BLUE)
            assert desk.shows("strokes", 48, 48, BLUE) and desk.shows("strokes", 48, 55, CLEAR)
            expect(page.locator("#census-rows bdi").first).to_have_text(NAMES[0])
            expect(page.locator("#doing")).to_have_text("Up to date")
            if not image:
                page.click("#suggested")
                desk.press()
                expect(page.locator("#image")).not_to_have_js_property("selectedIndex", 0)
        desk.press("o")
        assert desk.shows("outlines", 48, 5, CLEAR)
        desk.press("d", "v")
        expect(page.locator(".leaflet-layer:has([src^='tile/doubt'])")).to_have_css("opacity", "0")
    page.locator("#brightness").fill("6")
    assert desk.shows("image", 48, 48, WHITE)
    page.click("#save")
    expect(page.locator("#saving-text")).to_contain_text("Strokes are not whole images")
    expect(page.locator("#saving-text")).to_contain_text("(95% interval")
    page.click("#finish")
    assert desk.easel.studio.saver.finished.wait(10) and desk.easel.output.exists()


def test_mouse_pen_and_touch_paint_where_they_point(desk):
    page, labels = desk.open("a", "b"), desk.easel.labels
    desk.press("+")
    desk.drag([[30, 20], [60, 20]])
    desk.press("2", "]")
    desk.drag([[30, 48], [60, 48]], pointer="pen")
    desk.touch([[30, 76], [45, 76], [60, 76]])
    painted = labels()
    assert np.flatnonzero(painted[45] == 1).tolist() == [*range(43, 53), *range(71, 81)]
    assert np.flatnonzero(painted[45] == 0).tolist()[1:6] in ([*range(17, 22)], [*range(18, 23)])

    zoom, middle = page.evaluate(VIEW)
    desk.drag([[48, 40], [48, 50]], button="right")
    assert page.evaluate(VIEW) == pytest.approx([zoom, middle - 10], abs=0.5)
    desk.touch([[48, 35], [48, 30], [48, 25]], [[48, 45], [48, 50], [48, 55]])
    assert page.evaluate(VIEW)[0] > zoom + 1 and np.array_equal(labels(), painted)

    desk.press("f", "e")
    desk.drag([[45, 5], [45, 90]])
    assert (labels()[45] == 255).all()
    desk.press("ArrowRight", "Control+z")
    assert np.array_equal(labels(), painted)
    expect(page.locator("#image")).to_have_js_property("selectedIndex", 0)
    desk.press("Control+Shift+Z")
    assert (labels()[45] == 255).all()


def test_a_second_tab_is_followed_and_a_lost_server_is_reported(desk):
    first = desk.open("a", "b")
    desk.open()
    desk.drag(down(0))
    desk.page = first
    first.bring_to_front()
    assert desk.shows("strokes", 48, 16, ORANGE)
    desk.press("u")
    assert desk.easel.labels()[48, 16] == 0
    (desk.easel.studio.folder / "b.png").write_text("damaged")
    desk.easel.studio.pixels._cache.clear()
    desk.press("ArrowRight")
    expect(first.locator("#trouble")).to_contain_text("b.png")
    desk.server.close()
    expect(first.locator("#message")).to_contain_text("nothing more is saved")
