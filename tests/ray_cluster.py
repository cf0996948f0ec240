"""Runs study.toml on a two-node Ray cluster on loopback, and kills one node midway.

This is a script, because Ray changes the signal handlers of the process that starts it.
"""

import json
import os
import tempfile
from pathlib import Path

from helpers import TESTS, read_logged_steps, start_cli, wait_until

from ar4e import Ar4eError
from ar4e.study.ray_connection import OBJECT_STORE_BYTES, connect_to_ray, isolate_ray

os.environ["PYTHONPATH"] = str(TESTS)
with isolate_ray(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as ray_directory:
    os.environ["RAY_TMPDIR"] = ray_directory
    from ray.cluster_utils import Cluster

    from ar4e.study.ray_executor import RayExecutor

    node = {"num_cpus": 1, "object_store_memory": OBJECT_STORE_BYTES}
    head = {"include_dashboard": False, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | head)
    try:
        second_node = cluster.add_node(**node, node_ip_address="127.0.0.1")
        study = start_cli("study", "study.toml", "--out", "out", "--ray", cluster.address)
        runs = Path("out/runs")
        wait_until(lambda: sum(read_logged_steps(run) > 0 for run in runs.glob("*")) == 2, 150)
        cluster.remove_node(second_node, allow_graceful=False)
        study.communicate(timeout=300)

        # This path names another directory in each process, as a disk that is not shared would.
        Path("private").mkdir()
        os.chdir("private")
        try:
            with connect_to_ray(cluster.address):
                RayExecutor(Path("/proc/self/cwd"))
                error_message = ""
        except Ar4eError as error:
            error_message = str(error)
    finally:
        cluster.shutdown()
print(json.dumps({"status": study.returncode, "error": error_message}))
