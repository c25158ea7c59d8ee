"""The pages' server. It answers only this machine, and only with the link's token."""

import json
import secrets
import socket
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from patchpool.errors import OptionError, PatchPoolError
from patchpool.labelling.saver import Saver

_ADDRESS = "127.0.0.1"
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_MOST_BODY_BYTES = 2**24

CACHED = {"Cache-Control": "private, max-age=3600"}
# What the list of classes asks for, and the method of a page's editor that does it.
CLASS_ACTIONS = {
    "class/add": "add_class",
    "class/rename": "rename_class",
    "class/merge": "merge_class",
    "class/remove": "remove_class",
    "class/order": "order_classes",
}


def _guard(token: str) -> Callable[[Request, RequestResponseEndpoint], Awaitable[Response]]:
    async def guard(request: Request, answer: RequestResponseEndpoint) -> Response:
        origin, own = request.headers.get("origin"), f"http://{request.headers['host']}"
        offered = "".join(request.scope["path"].split("/")[1:2]).encode()
        if origin not in (None, own) or not secrets.compare_digest(offered, token.encode()):
            return PlainTextResponse("Use the link that patchpool printed.", 403, _HEADERS)
        response = await answer(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return guard


def route(path: str, work: Callable[[Any], Any], method: str) -> Route:
    """Run `work` in a thread, on the JSON of a POST, or on the path and query of a GET."""

    async def endpoint(request: Request) -> Response:
        try:
            given = {**request.query_params, **request.path_params}
            del given["token"]
            if method == "POST":
                if not 0 < int(request.headers.get("content-length", 0)) <= _MOST_BODY_BYTES:
                    raise OptionError("The request is empty, or too long")
                given = await request.json()
            result = await run_in_threadpool(work, given)
        except PatchPoolError as error:
            return _json({"error": str(error)}, 400)
        except (LookupError, TypeError, ValueError, AttributeError):
            return _json({"error": "The request is malformed"}, 400)
        return result if isinstance(result, Response) else _json(result or {})

    return Route("/{token}/" + path, endpoint, methods=[method])


def saver_routes(saver: Saver) -> list[Route]:
    """List the requests that end a page's work."""
    return [
        route("save", lambda _: saver.start(), "POST"),
        route("cancel", lambda _: saver.cancel(), "POST"),
        route("finish", lambda _: saver.finished.set(), "POST"),
    ]


def _json(values: Any, status: int = 200) -> Response:
    """Spell JSON in ASCII, since a file's name may not be valid Unicode."""
    return Response(json.dumps(values), status, media_type="application/json")


def _static_routes(page: str, package: str) -> Iterator[Route]:
    """Serve the shared scripts and styles, and a package's own. Its `page` is at the link."""
    for each in {"patchpool.labelling", package}:
        for file in (files(each) / "static").iterdir():
            if kind := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
                answer = partial(_file, file.read_bytes(), kind)
                yield route("" if file.name == page else file.name, answer, "GET")


def _file(content: bytes, kind: str, _: Any) -> Response:
    return Response(content, media_type=kind)


def _app(routes: list[Route], token: str) -> Starlette:
    # The host is checked so that another site cannot point its own name at this machine.
    hosts = [_ADDRESS, "localhost"]
    by_host = Middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    by_token = Middleware(BaseHTTPMiddleware, dispatch=_guard(token))
    return Starlette(routes=routes, middleware=[by_host, by_token])


@contextmanager
def serving(
    page: str,
    routes: list[Route],
    port: int,
    *,
    browser: bool,
    package: str = "patchpool.labelling",
) -> Iterator[str]:
    """Serve a static `page` and its `routes` from another thread, and yield its link."""
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError as error:
        raise OptionError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another `port`"
        ) from None
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        _app([*_static_routes(page, package), *routes], token),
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
