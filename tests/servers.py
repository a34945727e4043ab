"""A real S3 server, MLflow server and Ray cluster, each on loopback only."""

import json
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress

from pyarrow.fs import S3FileSystem

from processes import Program, answers, free_port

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
print("node", node.node_id, flush=True)
time.sleep(3600)
"""


class Cluster:
    """Each node has a home and a cache of its own, and pretend GPUs. The head trains nothing."""

    def __init__(self, folder, **head):
        self.folder, port = folder, free_port()
        self.address = f"127.0.0.1:{port}"
        self.env = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self._temp = tempfile.mkdtemp(prefix="ray-test-", dir="/tmp")
        self.nodes, self._head = [], {"gcs_server_port": port, "include_dashboard": False, **head}

    def __enter__(self):
        self._start(self._head | {"num_cpus": 0, "num_gpus": 0}).wait_for("node")
        return self

    def __exit__(self, *error):
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self._temp, ignore_errors=True)

    def add_worker(self, **env):
        return self._start({"gcs_address": self.address, "num_cpus": 1, "num_gpus": 1}, **env)

    def _start(self, options, **env):
        options |= {"temp_dir": self._temp, "node_ip_address": "127.0.0.1"}
        words = [sys.executable, "-c", _NODE, json.dumps(options)]
        self.nodes.append(Program(*words, cwd=self.folder, env=self.env | env))
        return self.nodes[-1]
