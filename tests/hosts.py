"""A Ray cluster and an S3 server in network namespaces, each with a disk of its own and no route out.

The head offers no CPU, so its interface carries only what passes through the driver, and Ray's own messages.
The server is SeaweedFS if `weed` is on the PATH, and otherwise moto.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from lmgnn.distributed.loopback import daemon_environment

BIN = Path(sys.executable).parent
ADDRESSES = {name: f"10.77.0.{n}" for n, name in enumerate(["store", "head", "a", "b", "c"], 1)}
WORKERS = ["a", "b", "c"]
ENDPOINT = f"http://{ADDRESSES['store']}:8333"
VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_AUTH_MODE": "token",
    "AWS_ENDPOINT_URL": ENDPOINT,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
}
UNSET = ["RAY_ADDRESS", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME", "AWS_ENDPOINT_URL_S3"]
MAKE_BUCKET = f"""
import time
from pyarrow import fs
for _ in range(120):
    try:
        fs.S3FileSystem(endpoint_override="{ENDPOINT}", allow_bucket_creation=True).create_dir("runs/ready")
        break
    except OSError:
        time.sleep(0.5)
"""


def can_make_hosts():
    return bool(shutil.which("ip")) and subprocess.run(["unshare", "-nm", "true"]).returncode == 0


class Hosts:
    def __init__(self, folder, variables):
        self.folder, self.prefix, self.started = folder, folder.name, []
        for name in ["home", "disk", *ADDRESSES]:
            (folder / name).mkdir()
        models = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        self.variables = {key: each for key, each in os.environ.items() if key not in UNSET} | variables
        self.variables |= VARIABLES | daemon_environment(folder / "home") | {"HF_HOME": models}
        self.variables |= {"TMPDIR": str(folder / "disk"), "LMGNN_CACHE": str(folder / "disk" / "cache")}

    def start(self):
        subprocess.run(["ip", "netns", "add", f"{self.prefix}-switch"], check=True)
        self.ip("switch", "link add switch up type bridge")
        for name, address in ADDRESSES.items():
            subprocess.run(["ip", "netns", "add", f"{self.prefix}-{name}"], check=True)
            self.ip("switch", f"link add to-{name} type veth peer name eth0 netns {self.prefix}-{name}")
            self.ip("switch", f"link set to-{name} master switch up")
            for command in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                self.ip(name, command)
        weed = ["weed", "server", "-s3", f"-ip={ADDRESSES['store']}", f"-dir={self.folder / 'disk'}"]
        weed += ["-master.volumeSizeLimitMB=1024", "-volume.max=60", "-master.telemetry=false"]
        moto = [BIN / "moto_server", "-H", ADDRESSES["store"], "-p", "8333"]
        self.spawn("store", *(weed if shutil.which("weed") else moto))
        self._finish("head", self._start_ray("head", "--head", "--num-cpus=0"))
        joining = [
            self._start_ray(name, f"--address={ADDRESSES['head']}:6379", "--num-cpus=1") for name in WORKERS
        ]
        for name, process in zip(WORKERS, joining, strict=True):
            self._finish(name, process)
        self.python(MAKE_BUCKET)

    def stop(self):
        for name in ["switch", *ADDRESSES]:
            self.kill(name)
            subprocess.run(["ip", "netns", "delete", f"{self.prefix}-{name}"])
        for process in self.started:
            process.wait()

    def ip(self, name, command):
        call = ["ip", "-j", "-s", "-n", f"{self.prefix}-{name}", *command.split()]
        return subprocess.run(call, check=True, stdout=subprocess.PIPE).stdout

    def spawn(self, name, *command, log=None):
        """Start a process on a host. Every host has its own disk at the same path."""
        mount = f'mount --bind {self.folder / name} {self.folder / "disk"} && exec "$@"'
        inside = ["ip", "netns", "exec", f"{self.prefix}-{name}", "sh", "-c", mount, "sh", *map(str, command)]
        with (self.folder / f"{log or name}.log").open("a") as output:
            self.started.append(subprocess.Popen(inside, env=self.variables, stdout=output, stderr=output))
        return self.started[-1]

    def python(self, code):
        """Run `code` beside the S3 server."""
        self._finish("store", self.spawn("store", sys.executable, "-c", code))

    def download(self, key, target):
        store = f"fs.S3FileSystem(endpoint_override='{ENDPOINT}')"
        self.python(f"from pyarrow import fs; fs.copy_files('{key}', '{target}', {store})")

    def submit(self, *arguments, log="job"):
        job = ["job", "submit", "--address=http://127.0.0.1:8265", "--", sys.executable, "-m", "lmgnn"]
        return self.spawn("head", BIN / "ray", *job, *arguments, log=log)

    def log(self, name="job"):
        return (self.folder / f"{name}.log").read_text()

    def wait_for(self, job, text, times=1, log="job", seconds=400):
        deadline = time.monotonic() + seconds
        while self.log(log).count(text) < times:
            assert job.poll() is None and time.monotonic() < deadline, self.log(log)
            time.sleep(0.1)

    def kill(self, name):
        """End every process of a host."""
        listed = subprocess.run(["ip", "netns", "pids", f"{self.prefix}-{name}"], capture_output=True)
        for pid in listed.stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def cut(self, name):
        self.ip("switch", f"link set to-{name} nomaster")  # its packets vanish, and nothing tells it

    def traffic(self, name):
        """Return the bytes that a host has received, and those that it has sent."""
        counts = json.loads(self.ip(name, "link show eth0"))[0]["stats64"]
        return counts["rx"]["bytes"], counts["tx"]["bytes"]

    def scratch_bytes(self, name):
        total = 0
        for file in (self.folder / name).glob("lmgnn-scratch-*/*"):
            with suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    def _start_ray(self, name, *options):
        common = [f"--node-ip-address={ADDRESSES[name]}", "--object-store-memory=300000000"]
        return self.spawn(name, BIN / "ray", "start", *common, *options)

    def _finish(self, name, process):
        assert process.wait(300) == 0, self.log(name)


@contextmanager
def three_hosts(**variables):
    with tempfile.TemporaryDirectory(prefix="h") as folder:  # short, since it will hold sockets
        hosts = Hosts(Path(folder), variables)
        try:
            hosts.start()
            yield hosts
        finally:
            hosts.stop()
