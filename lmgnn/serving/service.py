"""The HTTP service for a run. docs/predicting.md lists the routes, the limits and the errors."""

import asyncio
import json
import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath
from lmgnn.report.console import ConsoleLog
from lmgnn.serving.run import Run
from lmgnn.tasks.request import Request

MAX_BYTES, MAX_TOP_K, BODY_SECONDS = 16 << 20, 100, 30
MAX_WAITING, MAX_BUFFERED = 64, 32 * MAX_BYTES  # whole requests in a replica, and bytes of all its bodies
MAX_ROWS = {"nodes": 1000, "edges": 100_000, "graphs": 1000, "pairs": 100_000}
KEYS = {
    "/predict": {*MAX_ROWS, "known_ids", "top_k"},
    "/embed": {"nodes", "edges", "graphs", "known_ids", "after_gnn"},
}
LOOPBACK = ("127.0.0.1", "localhost", "::1")
BUSY = "Too many requests are waiting. Try again."
EXAMPLE = '{"nodes": [{"id": "a", "text": "..."}], "edges": [{"src": "a", "dst": "b"}]}'


class Refusal(Exception):
    """An HTTP error. Its arguments are the status code and the message."""


class Service:
    """One replica's request handler, with its own copy of the run."""

    def __init__(self, folder: AnyPath, host: str) -> None:
        self.run, self.host = Run(folder, display=ConsoleLog.silent()), host
        self.waiting = self.buffered = 0

    async def __call__(self, request: Any) -> tuple[int, dict[str, Any]]:
        """Answer a Starlette request. Return the status code and the JSON body."""
        try:
            if (route := self._route(request)) == "/health":
                return 200, {"status": "ok"}
            return 200, await self._post(route, request)
        except Refusal as refusal:
            return refusal.args[0], {"error": refusal.args[1]}
        except UserError as error:
            return 400, {"error": str(error)}

    async def _post(self, route: str, request: Any) -> dict[str, Any]:
        """Receive the body of a POST request, and compute its answer in a thread.

        A request counts as waiting only once its body is complete, so a slow upload holds up no other.
        """
        content = bytearray()
        try:
            await self._receive(request, content)
            if self.waiting >= MAX_WAITING:
                raise Refusal(503, BUSY)
            self.waiting += 1
            try:
                return await asyncio.to_thread(self._answer, route, bytes(content))
            finally:
                self.waiting -= 1
        finally:
            self.buffered -= len(content)

    async def _receive(self, request: Any, content: bytearray) -> None:
        """Read the request's body into `content`, within the limits on time and size.

        A body of up to 16 times the limit is read to its end, or the client would not see the refusal.
        """
        size, announced = 0, int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    size += len(chunk)
                    if max(size, announced) > 16 * MAX_BYTES:
                        break
                    if self.buffered > MAX_BUFFERED:
                        raise Refusal(503, BUSY)
                    if size <= MAX_BYTES:
                        content += chunk
                        self.buffered += len(chunk)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
        if max(size, announced) > MAX_BYTES:
            raise Refusal(413, f"A request may have {MAX_BYTES >> 20} MiB.")

    def _route(self, request: Any) -> str:
        # Prevents DNS rebinding: a web page could reach the server by its own name for this machine.
        if self.host in LOOPBACK and request.url.hostname not in LOOPBACK:
            raise Refusal(403, "This server answers only under the names localhost and 127.0.0.1.")
        route = str(request.url.path).rstrip("/")
        if route not in (*KEYS, "/health"):
            raise Refusal(404, "The routes are POST /predict, POST /embed and GET /health.")
        if request.method != (method := "POST" if route in KEYS else "GET"):
            raise Refusal(405, f"{route} takes {method}.")
        return route

    def _answer(self, route: str, content: bytes) -> dict[str, Any]:
        try:
            body = json.loads(content)
            json.dumps(body, ensure_ascii=False).encode()  # rejects lone surrogates
        except (ValueError, RecursionError) as error:
            raise UserError(f"The body is not JSON in UTF-8: {str(error)[:200]}.") from None
        if not isinstance(body, dict):
            raise UserError(f"The body must be like {EXAMPLE}.")
        if unknown := body.keys() - KEYS[route]:
            raise UserError(
                f"Unknown key {min(unknown)[:60]!r}. {route} takes {', '.join(sorted(KEYS[route]))}."
            )
        for name, most in MAX_ROWS.items():
            rows = body.get(name, [])  # never a string, which `predict` would take for a path
            if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
                raise UserError(f"{name} must be a list of objects, as in {EXAMPLE}.")
            if len(rows) > most:
                raise Refusal(413, f"A request may have {most:,} {name}. For more, use lmgnn predict.")
        if not isinstance(body.get("after_gnn", False), bool):
            raise UserError("after_gnn must be true or false.")
        if isinstance(body.get("top_k"), int) and body["top_k"] > MAX_TOP_K:
            raise Refusal(413, f"top_k may be {MAX_TOP_K} at most.")
        request = self.run.request if route == "/predict" else Request
        asked = request.subject(self.run.model.config, body)
        if not body.get(asked):  # `Run` might answer for the whole training graph
            raise UserError(f"The body needs a list of {asked}, as in {EXAMPLE}.")
        table = (self.run.predict if route == "/predict" else self.run.embed)(**body)
        notes = json.loads((table.schema.metadata or {}).get(b"notes", "[]"))
        return {"predictions" if route == "/predict" else "embeddings": table.to_pylist(), "notes": notes}


def serve(folder: AnyPath, host: str, port: int, replicas: int, say: Callable[[str], None]) -> None:
    """Serve the run in `folder` with Ray Serve until the process is interrupted."""
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise UserError("Serving needs Ray Serve: pip install 'lmgnn[serve]'.")
    from lmgnn.distributed.serving import serving

    folder = Run(folder).folder  # refuses a bad run before Ray starts
    with serving(partial(Service, folder, host), host, port, replicas):
        warning = "" if host in LOOPBACK else " It has no password: whoever can reach it can ask."
        say(f"Serving {folder} at http://{f'[{host}]' if ':' in host else host}:{port}/predict{warning}")
        threading.Event().wait()
