"""A real S3 server, database, MLflow server and Ray cluster, each on loopback only."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from pyarrow.fs import S3FileSystem

from processes import Program, answers, free_port, until

BUCKET = "bucket"
AWS = {
    "AWS_ACCESS_KEY_ID": "key",
    "AWS_SECRET_ACCESS_KEY": "secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def s3(folder):
    keys = {"accessKey": AWS["AWS_ACCESS_KEY_ID"], "secretKey": AWS["AWS_SECRET_ACCESS_KEY"]}
    user = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    flags = ports | {
        "ip": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 200,
        "volume.max": 30,
        "volume.minFreeSpace": "10MiB",
    }
    server = Program("weed", "server", "-s3", *(f"-{k}={v}" for k, v in flags.items()), cwd=folder)
    port = ports["s3.port"]
    server.wait_until(lambda: answers(port))
    client = S3FileSystem(
        endpoint_override=f"http://127.0.0.1:{port}", region="us-east-1", allow_bucket_creation=True
    )

    def takes_files():
        with suppress(OSError):
            client.create_dir(BUCKET)
            with client.open_output_stream(f"{BUCKET}/ready") as file:
                file.write(b"yes")
            return True

    server.wait_until(takes_files)
    return server, port


@contextmanager
def postgres():
    """Yields its URI. It refuses to run as root, who therefore runs it as nobody."""
    user, port = {"user": "nobody"} if os.geteuid() == 0 else {}, free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, **user)
        quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, **user}
        subprocess.run(
            ["initdb", "--no-sync", "-A", "trust", "-U", "tests", "db"], check=True, **quiet
        )
        words = ["postgres", "-D", "db", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(words, **quiet) as server:
            try:
                ready = ["pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "tests"]
                until(lambda: subprocess.run(ready, **quiet).returncode == 0, seconds=30)
                yield f"postgresql://tests@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


@contextmanager
def refusing(status, headers=None):
    """Yields the address of a server that gives every request this answer."""

    class Refusal(BaseHTTPRequestHandler):
        def refuse(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response_only(status)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_HEAD = do_POST = refuse

    with HTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def mlflow(folder, port):
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    words = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///server.db"]
    words += ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    return Program(*words, cwd=folder, env=quiet)


# `ray start` would run a dashboard, which asks cloud metadata addresses where it is, and it refuses
# to start a worker node that is bound to loopback.
_NODE = """
import json, sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams

Node.start_api_server = lambda *args, **options: None
options = json.loads(sys.argv[1])
small = dict(object_store_memory=100 << 20, min_worker_port=0, max_worker_port=0)
node = Node(RayParams(**small, **options), head="gcs_address" not in options)
print("ready", flush=True)
time.sleep(3600)
"""


WORKER = {"CPU": 1, "GPU": 1}
_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
_HEAD_ID = "f" * 51 + "00000"  # what that provider of pretend machines expects


class Cluster:
    """Each node has a home and a cache of its own. The head trains nothing, and GPUs are pretend.

    With `autoscaled`, Ray's real autoscaler starts that many workers at most, on demand.
    """

    def __init__(self, folder, autoscaled=0):
        self.folder, self._port, self._autoscaled = folder, free_port(), autoscaled
        self.address = f"127.0.0.1:{self._port}"
        self.env = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # or other tests would starve the workers
        }
        self._temp = tempfile.mkdtemp(prefix="ray-test-", dir="/tmp")
        self.nodes = []

    def __enter__(self):
        head = {"gcs_server_port": self._port, "include_dashboard": False}
        env = {}
        if self._autoscaled:
            head["autoscaling_config"] = str(self._write_plan())
            env = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
            env |= {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": _HEAD_ID}
            env |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_ID}
        self._start(head | {"num_cpus": 0, "num_gpus": 0}, env)
        return self

    def __exit__(self, *error):
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self._temp, ignore_errors=True)

    def add_worker(self, **env):
        return self._start({"gcs_address": self.address, "num_cpus": 1, "num_gpus": 1}, env)

    def _start(self, options, env):
        options |= {"temp_dir": self._temp, "node_ip_address": "127.0.0.1"}
        words = [sys.executable, "-c", _NODE, json.dumps(options)]
        self.nodes.append(Program(*words, cwd=self.folder, env=self.env | env))
        self.nodes[-1].wait_until(lambda: self.nodes[-1].out)
        return self.nodes[-1]

    def _write_plan(self):
        small = {"object_store_memory": 100 << 20}
        # As an external provider, because Ray's wheel lacks the defaults of its own name for it.
        provider = {"type": "external", "module": _PROVIDER, "gcs_address": self.address}
        provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True}
        commands = ["initialization", "setup", "head_setup", "worker_setup", "worker_start_ray"]
        plan = {
            **{f"{name}_commands": [] for name in commands},
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "cluster_name": "test",
            "max_workers": self._autoscaled,
            "provider": provider | {"disable_launch_config_check": True},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": WORKER | small, "node_config": {}, "max_workers": 9},
            },
        }
        self.folder.mkdir(exist_ok=True)
        (self.folder / "plan.yaml").write_text(json.dumps(plan))
        return self.folder / "plan.yaml"
