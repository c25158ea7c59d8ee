"""The requests that the painting page makes. Images go by number, so none can name a path."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from patchpool.labelling.editing import Done
from patchpool.labelling.server import CACHED, CLASS_ACTIONS, route, saver_routes
from patchpool.painting.editing import Editor
from patchpool.painting.studio import Studio


def paint_routes(studio: Studio) -> list[Route]:
    """List them."""

    def tile(given: dict[str, Any]) -> Response:
        given.pop("version", None)  # It only makes the browser ask again.
        caching = CACHED if given["layer"] == "image" else {}
        return Response(studio.tile(**given), headers=caching, media_type="image/png")

    def editing(method: Callable[..., Done]) -> Callable[[Any], Any]:
        return lambda given: studio.edit(partial(method, **given), given.get("row"))

    posts = {
        "about": lambda _: studio.about(),
        "open": lambda given: studio.open(**given),
        "state": lambda given: studio.state(**given),
        "paint": editing(Editor.paint),
        "undo": editing(Editor.undo),
        **{path: editing(getattr(Editor, name)) for path, name in CLASS_ACTIONS.items()},
    }
    return [
        route("tile/{layer}/{row:int}/{level:int}/{y:int}/{x:int}", tile, "GET"),
        *(route(path, work, "POST") for path, work in posts.items()),
        *saver_routes(studio.saver),
    ]
