"""The doctor's driver: it examines each worker, the link between them and the storage, and describes that."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from lmgnn.artifacts.outputs import resolve_output
from lmgnn.config.recipes import validate, with_overrides
from lmgnn.distributed.start import connect, has_cluster
from lmgnn.errors import UserError, WorkerLost, suggest
from lmgnn.io.paths import AnyPath, in_units, remove, wrap_io_errors, write_whole
from lmgnn.report.console import ConsoleLog
from lmgnn.tools.doctor.examination import examine, examine_together, start_device
from lmgnn.training.worker import Worker

SETTINGS = ("workers", "cpus_per_worker", "gpus_per_worker", "wait_seconds", "output", "cache")


def diagnose(overrides: Sequence[str], display: ConsoleLog) -> dict[str, Any]:
    """Examine the workers and the storage that a run with these settings would have."""
    for key in (each.partition("=")[0] for each in overrides):
        if key not in SETTINGS:
            raise UserError(f"doctor does not take {key!r}. {suggest(key, SETTINGS)}")
    config = validate(with_overrides({"data": {"name": "stdlib"}}, overrides))
    if config.workers is None and not (find_spec("ray") and (has_cluster() or torch.cuda.device_count() > 1)):
        config = config.model_copy(update={"workers": 0})
    places = {"output": config.output, "cache": config.cache}
    storage = {name: _probe(resolve_output(place)) for name, place in places.items() if place}
    try:
        with (
            connect(config, Worker) as form,
            form(False) as group,
            display.stage("examine") as group.on_progress,
        ):
            group.map_by_rank(start_device, range(group.size))
            link = group.run_on_all(examine_together).get() if group.size > 1 else None
            workers = [each.get() for each in group.map_by_rank(examine, range(group.size))]
    except WorkerLost as lost:
        raise UserError(f"A worker was lost while it was examined. Ray says: {lost}") from lost
    checks = [*storage.values(), *(check for worker in workers for check in worker["checks"])]
    passed = all(check["passed"] for check in checks)
    return {"passed": passed, "workers": workers, "all_reduce": link, "storage": storage}


def describe(found: dict[str, Any]) -> Iterator[str]:
    for rank, worker in enumerate(found["workers"]):
        versions = ", ".join(f"{name} {each}" for name, each in worker["versions"].items())
        yield f"\nWorker {rank} on {worker['machine']}: {worker['device']}; {versions}"
        rate = f"{worker['matrix_flops'] / 1e12:,.2f} TFLOP/s in {worker['precision']}"
        yield f"  matrix products: {rate}; free host memory: {in_units(worker['free_memory'])}"
        passed = [check["name"] for check in worker["checks"] if check["passed"]]
        yield f"  equal to the plain CPU result: {'; '.join(passed) or 'nothing'}"
        for check in worker["checks"]:
            if not check["passed"]:
                fault = check["fault"] if "fault" in check else f"it is off by {check['error']:.0%}"
                yield f"  FAILED {check['name']}: {fault}"
        for name, encoder in worker["encoders"].items():
            yield f"  {name}: {encoder['attention']}"
            for form, each in encoder["training"].items():
                memory = f", {in_units(each['peak_memory'])}" if each["peak_memory"] else ""
                share = f"{each['share_of_matrix_rate']:.0%} of the matrix rate"
                yield f"    training, {form}: {each['tokens_per_second']:,.0f} tokens/s, {share}{memory}"
                yield from (f"      {note}" for note in each["notes"])
    yield ""
    if link := found["all_reduce"]:
        rates = link["tokens_per_second"]
        yield f"All-reduce: {in_units(link['bytes_per_second'])}/s"
        yield f"BERT on all workers: {rates['overlapped']:,.0f} tokens/s"
        yield f"  with the all-reduce after the backward pass: {rates['not_overlapped']:,.0f} tokens/s"
    for name, each in found["storage"].items():
        yield f"{name.capitalize()} {each['place']}: {each.get('fault', 'can be written, read and cleared')}"
    yield "Every check passed." if found["passed"] else "Some checks FAILED."


def _probe(folder: AnyPath) -> dict[str, Any]:
    """Write, read and delete a file in `folder`, or in the nearest local folder above it that exists."""
    try:
        with wrap_io_errors("use", folder):
            places = [folder, *folder.parents] if isinstance(folder, Path) else []
            file = next(filter(Path.exists, places), folder) / f".lmgnn-probe-{uuid4().hex}"
            write_whole(file, b"probe")
            is_intact = file.read_bytes() == b"probe"
            remove(file)
    except UserError as error:
        return {"place": str(folder), "passed": False, "fault": f"FAILED. {error}"}
    return {"place": str(folder), "passed": is_intact} | (
        {} if is_intact else {"fault": "FAILED. It changes files."}
    )
