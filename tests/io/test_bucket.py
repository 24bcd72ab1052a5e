"""Data, cache and run folders on an S3 server on loopback."""

import json
import os
from threading import Thread
from uuid import uuid4

import boto3
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer
from pyarrow import parquet

import lmgnn
from lmgnn.artifacts.summary import summarize
from lmgnn.config.recipes import load_config
from lmgnn.datasets.published import downloads
from lmgnn.errors import UserError
from lmgnn.io import lock
from lmgnn.io.cache import Cache
from lmgnn.io.paths import arrow_file, copy_file, names_in, to_path, write_whole
from lmgnn.pipeline.driver import train
from lmgnn.tasks.loading import load_dataset
from tests.ogb_miniatures import published_files
from tests.support import predictions, stopped, topic_graph, write_tables


@pytest.fixture(scope="module")
def endpoint():
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(endpoint, monkeypatch):
    variables = {"ENDPOINT_URL": endpoint, "DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    for name, value in (variables | {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.setattr(lock, "BEAT", 0.2)
    boto3.client("s3").create_bucket(Bucket=(name := uuid4().hex))
    return to_path(f"s3://{name}")


def test_a_run_in_a_bucket_resumes_and_equals_a_local_one(bucket, configure, tmp_path):
    write_tables(tmp_path, *topic_graph(), suffix="parquet")
    for name in ("nodes.csv", "edges.parquet"):
        copy_file(tmp_path / name, bucket / name)
    places = {"data.nodes": "nodes.csv", "data.edges": "edges.parquet", "output": "run", "cache": "cache"}
    config = configure("gnn.epochs=2", *(f"{key}={bucket / name}" for key, name in places.items()))
    stopped(config, after="phase2-step")
    assert names_in(config.output) == ["checkpoint.lmgnn"]
    metrics = train(config)
    assert not {"tokenize", "tune encoder"} & set(metrics["stages"])

    train(local := configure("gnn.epochs=2"))
    assert parquet.read_table(arrow_file(config.output / "predictions.parquet")) == predictions(local)
    for folder in ("", "model", "model/encoder"):
        assert names_in(to_path(f"{config.output}/{folder}")) == names_in(local.output / folder)
    assert json.loads((config.output / "metrics.json").read_bytes())["test"] == metrics["test"]
    assert summarize([config.output]) == summarize([local.output])
    with pytest.raises(UserError, match="already holds a run"):
        train(config)
    assert Cache(config.cache).clear() > 0 == len(list(Cache(config.cache).entries()))


def test_missing_storage_is_found_at_the_start(bucket, configure):
    with pytest.raises(UserError, match="Cannot write to s3://absent/run"):
        train(configure("output=s3://absent/run"))
    with pytest.raises(UserError, match=r"nodes\.csv does not exist"):
        train(configure(f"data.nodes={bucket / 'nodes.csv'}"))
    with pytest.raises(UserError, match="neither a path nor an address"):
        configure("output=ftp://bucket/run")


def test_a_live_lease_is_refused(bucket, monkeypatch):
    monkeypatch.setattr(lock, "SILENT_BEATS", 300)  # however slow the server is
    with lock.lock(bucket / "run"), pytest.raises(UserError, match="Another run is writing"):
        lock.lock(bucket / "run").__enter__()


def test_a_silent_lease_is_taken_over_and_its_holder_learns_that(bucket, monkeypatch):
    monkeypatch.setattr(lock, "count", lambda start: [])  # no renewals
    with lock.lock(bucket / "run") as confirm_first:
        confirm_first()
        (lease,) = names_in(bucket / "run")
        with lock.lock(bucket / "run") as confirm_second:
            write_whole(bucket / "run" / lease, b"renewed too late")
            confirm_second()
            with pytest.raises(UserError, match="taken over"):
                confirm_first()
    assert names_in(bucket / "run") == []


def test_published_come_from_a_bucket(bucket):
    for name, content in published_files().items():
        write_whole(bucket / "ogb" / name, content)
    config = load_config("ogbn-products-gamlp", [f"data.root={bucket / 'ogb'}"])
    for download in downloads(config):
        assert download.url.startswith("s3://")
        download.fetch(lambda fraction, note: None)
    assert len(load_dataset(config).texts) > 0
    write_whole(bucket / "ogb" / "products.zip", b"replaced")
    assert [download.path.name for download in downloads(config)] == ["products.zip"]


def test_an_upload_that_fails_at_its_end_is_reported(bucket, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def send():
        with pipe.open("wb") as writer:
            writer.write(bytes(1 << 20))  # more than a pipe holds, so the upload has begun
            boto3.client("s3").delete_bucket(Bucket=bucket.name)

    (sender := Thread(target=send)).start()
    with pytest.raises(OSError, match="AWS Error"):
        copy_file(pipe, bucket / "file")
    sender.join()


def test_an_interrupted_upload_leaves_no_part(bucket, monkeypatch):
    def copy_some(reader, writer, size):
        writer.write(reader.read(2))
        raise KeyboardInterrupt

    monkeypatch.setattr("shutil.copyfileobj", copy_some)
    with pytest.raises(KeyboardInterrupt):
        write_whole(bucket / "file", b"content")
    assert names_in(bucket) == []


class Failing(Exception):
    __module__ = "azure.core.exceptions"


@pytest.fixture
def memory(monkeypatch):
    """fsspec's file system in memory, in the place of Google's client."""

    class InMemory(MemoryFileSystem):
        store, pseudo_dirs = {}, [""]
        _strip_protocol = classmethod(
            lambda cls, path: MemoryFileSystem._strip_protocol(path.removeprefix("gs://"))
        )

    monkeypatch.setattr("fsspec.get_filesystem_class", lambda scheme: InMemory)
    return InMemory


def test_a_run_on_another_file_system_of_fsspec(memory, configure, tmp_path):
    copy_file(tmp_path / "nodes.csv", to_path("gs://b/nodes/part[1].csv"))
    config = configure("data.nodes=gs://b/nodes", "output=gs://b/run[1]", "method=frozen", "gnn.epochs=2")
    write_whole(other := to_path("gs://b/run1/checkpoint.lmgnn/file"), b"of another run")
    stopped(config, after="phase1-step")
    train(config)
    train(local := configure("method=frozen", "gnn.epochs=2"))
    assert lmgnn.load("gs://b/run[1]").predictions == predictions(local)
    assert (names_in(config.output), other.exists()) == (names_in(local.output), True)


def test_a_clients_own_error_is_an_os_error(memory, monkeypatch):
    def fail(*args):
        raise RuntimeError("Failed to upload block") from Failing("No such container")

    monkeypatch.setattr(memory, "open", fail)
    with pytest.raises(OSError, match="No such container"):
        write_whole(to_path("gs://b/file"), b"")
