"""A real Ray cluster of two nodes with one core each, which never leaves loopback.

`ray start` will only add a second node at an address that other machines can reach, so the nodes come from
Ray's own class for clusters on one machine. Run as a script, this file runs them until its input ends.
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock


@dataclass
class Cluster:
    address: str
    environment: dict
    """For a process that is to use the cluster."""
    process: subprocess.Popen

    def kill_second_node(self):
        print("kill", file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "killed\n"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_two_node_cluster():
    """Jobs on the second node see NODE=second in their environment."""
    # The directory has a short path because Ray's sockets are in it.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file a head asks the clouds' metadata services where it is, reporting on or off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            **os.environ,
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On any system, this keeps Ray from swapping 127.0.0.1 for an address that others can reach.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-uP", __file__], env=environment, cwd=home, **pipes
        ) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), "the cluster did not start"
            yield Cluster(address, environment, process)


def _run_nodes():
    from ray import cluster_utils

    on_loopback = {"node_ip_address": "127.0.0.1", "include_log_monitor": False}
    cluster = cluster_utils.Cluster()
    # Even with the dashboard off, its process would start, and would send a query to the name server.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster.add_node(include_dashboard=False, no_monitor=True, **on_loopback)
    os.environ["NODE"] = "second"
    second = cluster.add_node(**on_loopback)
    print(cluster.address)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
        print("killed")
    cluster.shutdown()


if __name__ == "__main__":
    _run_nodes()
