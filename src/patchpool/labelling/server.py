"""The labelling page's server. It answers only this machine, and only with the link's token."""

import secrets
import socket
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from patchpool.errors import OptionError, PatchPoolError
from patchpool.labelling.workspace import Workspace

_ADDRESS = "127.0.0.1"
_FILES = {
    "": ("page.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_SIDES = (16, 2048)
_MOST_BODY_BYTES = 2**24


def _guard(token: str) -> Callable[[Request, RequestResponseEndpoint], Awaitable[Response]]:
    async def guard(request: Request, answer: RequestResponseEndpoint) -> Response:
        origin, own = request.headers.get("origin"), f"http://{request.headers['host']}"
        offered = request.scope["path"].split("/")[1:2] or [""]
        if origin not in (None, own) or not secrets.compare_digest(
            offered[0].encode(), token.encode()
        ):
            return PlainTextResponse("Use the link that patchpool label printed.", 403, _HEADERS)
        response = await answer(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return guard


def _route(path: str, work: Callable[[Any], Any], *, changes: bool = False) -> Route:
    """Run `work` in a thread, on the body of a request that `changes` things, or else its query."""

    async def endpoint(request: Request) -> Response:
        try:
            if (
                changes
                and not 0 < int(request.headers.get("content-length", 0)) <= _MOST_BODY_BYTES
            ):
                raise OptionError("The request is empty, or too long")
            given = (
                await request.json() if changes else {**request.query_params, **request.path_params}
            )
            result = await run_in_threadpool(work, given)
        except PatchPoolError as error:
            return JSONResponse({"error": str(error).encode(errors="replace").decode()}, 400)
        except (LookupError, TypeError, ValueError):
            return JSONResponse({"error": "The request is malformed"}, 400)
        return result if isinstance(result, Response) else JSONResponse(result or {})

    return Route("/{token}/" + path, endpoint, methods=["POST" if changes else "GET"])


def build_app(workspace: Workspace, token: str) -> Starlette:
    """Images are named by their numbers, so no request can name a path."""

    def picture(given: dict[str, Any]) -> Response:
        side, heat = min(max(int(given.get("side", 256)), _SIDES[0]), _SIDES[1]), given.get("heat")
        caching = {"Cache-Control": "private, max-age=3600"} if heat is None else {}
        return Response(
            workspace.picture(given["row"], side, heat), headers=caching, media_type="image/jpeg"
        )

    def static(name: str, kind: str) -> Callable[[Any], Response]:
        content = (files("patchpool.labelling") / "static" / name).read_bytes()
        return lambda _: Response(content, media_type=kind)

    routes = [
        *(_route(path, static(*file)) for path, file in _FILES.items()),
        _route("state", lambda _: workspace.state()),
        _route(
            "view/{name}",
            lambda given: workspace.view(
                given["name"], given.get("label"), max(int(given.get("start", 0)), 0)
            ),
        ),
        _route("image/{row:int}", picture),
        _route("labels", lambda given: workspace.change(given["changes"]), changes=True),
        _route("skip", lambda given: workspace.skip(given["ids"]), changes=True),
        _route(
            "class",
            lambda given: workspace.name_class(given.get("name"), given.get("old")),
            changes=True,
        ),
        _route("save", lambda _: workspace.save(), changes=True),
        _route("finish", lambda _: workspace.finished.set(), changes=True),
    ]
    # The host is checked so that another site cannot point its own name at this machine.
    hosts = Middleware(
        TrustedHostMiddleware, allowed_hosts=[_ADDRESS, "localhost"], www_redirect=False
    )
    return Starlette(
        routes=routes, middleware=[hosts, Middleware(BaseHTTPMiddleware, dispatch=_guard(token))]
    )


@contextmanager
def serving(workspace: Workspace, port: int, *, browser: bool) -> Iterator[str]:
    """Serve the page from another thread, and yield its link."""
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError as error:
        raise OptionError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another `port`"
        ) from None
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        build_app(workspace, token),
        log_level="error",
        ws="none",
        lifespan="off",
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    server, link = uvicorn.Server(config), f"http://{_ADDRESS}:{listener.getsockname()[1]}/{token}/"
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    if browser:  # A browser's launcher may not return.
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
    try:
        yield link
    finally:
        server.should_exit = True
        thread.join(2)
