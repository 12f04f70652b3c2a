"""The console's HTTP server. It listens on loopback, and answers only the page that holds its token."""

import mimetypes
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from beltwise.console import api
from beltwise.console.plant import Plant
from beltwise.console.showing.charts import PLOTLY
from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import one_line_errors
from beltwise.stream.evaluation.figures import plain

_LOOPBACK = ("127.0.0.1", "localhost")
_UNLOCKED = ("state", "lines", "report")
"""These wait for no other request, and none waits for them: a stalled line takes seconds not to answer."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _refusal(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status)


def make_app(console: api.ConsoleApi | Plant, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    lock, opening = threading.Lock(), threading.Lock()
    for kind, suffix in (("text/javascript", ".js"), ("text/css", ".css"), ("image/svg+xml", ".svg")):
        mimetypes.add_type(kind, suffix)  # Windows's registry often has others, which would blank the page

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        # Any port is let in, for a tunnel's sake. A foreign name is how a page would reach loopback by its own DNS.
        host = request.headers.get("host", "")
        if (
            host.rsplit(":", 1)[0] not in _LOOPBACK
            or request.headers.get("origin", f"http://{host}") != f"http://{host}"
        ):
            return _refusal("this request came from another site; open the address that `beltwise tune` printed", 403)
        response = await proceed(request)
        response.headers.update(_HEADERS)
        return response

    def answer(name: str, line: str | None, body: bytes) -> Any:
        with opening:
            chosen = console.console_of(line) if line and isinstance(console, Plant) else console
        with nullcontext() if name in _UNLOCKED else lock, one_line_errors():
            if name not in chosen.REQUESTS:
                raise InputError("no line is chosen; open the whole address that `beltwise tune` printed")
            return plain(getattr(chosen, name)(api.Request.model_validate_json(body or b"{}")))

    @app.post("/api/{name}")
    async def post(name: str, request: Request, line: str | None = None) -> Response:
        if not secrets.compare_digest(request.headers.get("x-token", "").encode(), token.encode()):
            return _refusal("the token is missing or old; open the whole address that `beltwise tune` printed", 403)
        if name not in (*api.ConsoleApi.REQUESTS, *console.REQUESTS):
            return _refusal("there is no such request; reload the page", 404)
        try:
            found = await run_in_threadpool(answer, name, line, await request.body())
        except (InputError, OSError) as error:
            return _refusal(str(error), 400 if isinstance(error, InputError) else 503)
        return Response(msgspec.json.encode(found), media_type="application/json")

    app.get("/plotly.js")(lambda: FileResponse(str(PLOTLY)))
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app


def listen(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        return socket.create_server((_LOOPBACK[0], port))
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}; choose another --port, or leave it out") from None


def serve(console: api.ConsoleApi | Plant, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. The token rides in the address's fragment, which a browser sends to nobody."""
    token = secrets.token_urlsafe(24)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    server = uvicorn.Server(uvicorn.Config(make_app(console, token), log_level="warning", lifespan="off"))
    page = "plant.html" if isinstance(console, Plant) else ""
    announce(f"http://{_LOOPBACK[0]}:{listener.getsockname()[1]}/{page}#{token}")
    server.run([listener])
