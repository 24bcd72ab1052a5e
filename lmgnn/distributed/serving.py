"""Ray Serve on a private Ray instance. Only the HTTP port may be open to other machines."""

import json
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lmgnn.distributed.loopback import private_ray, restore_home
from lmgnn.errors import UserError

Handler = Callable[[Any], Awaitable[tuple[int, dict[str, Any]]]]
AT_ONCE = 100_000  # Serve would count a stalled upload as work, so the handler sets the real limits
TIMEOUT_SECONDS = 120


class Replica:
    def __init__(self, make_handler: Callable[[], Handler], threads: int) -> None:
        from ray.serve._private import replica

        # Next, Serve opens a port for calls between replicas. It has no setting for that address.
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")
        restore_home()
        torch.set_num_threads(threads)
        self.handler = make_handler()

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import Response

        status, answer = await self.handler(request)
        return Response(json.dumps(answer, default=str), status, media_type="application/json")


@contextmanager
def serving(make_handler: Callable[[], Handler], host: str, port: int, replicas: int) -> Iterator[None]:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    threads, gpus = max(torch.get_num_threads() // replicas, 1), torch.cuda.device_count()
    with private_ray(cpus=replicas, log_to_driver=False):
        from ray import serve

        quiet = {"log_level": "ERROR", "enable_access_log": False}
        serve.start(
            http_options={"host": host, "port": port, "request_timeout_s": TIMEOUT_SECONDS},
            logging_config=quiet,
        )
        deployment = serve.deployment(
            num_replicas=replicas,
            max_ongoing_requests=AT_ONCE,
            ray_actor_options={"num_gpus": 1 / -(-replicas // gpus) if gpus else 0},
        )
        serve.run(deployment(Replica).bind(make_handler, threads), logging_config=quiet)
        yield
