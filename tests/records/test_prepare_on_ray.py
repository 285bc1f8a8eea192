import os
import subprocess
import sys
import time

import pytest

from tests.ray_cluster import start_two_node_cluster

pytest.importorskip("ray")
pytestmark = [pytest.mark.ray, pytest.mark.skipif(os.name != "posix", reason="needs process groups")]


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_cluster_that_loses_a_node_writes_the_same_records_as_a_local_run(cli, labels, tmp_path):
    flags = ["prepare", f"--dataset=csv={labels}", "--streams=rgb", "--image_size=24x32", "--copies=3"]
    assert cli(*flags, "--records", tmp_path / "local").returncode == 0

    def count_unfinished_clips():
        names = [path.name for path in tmp_path.glob(".*/0*.tfrecord")]
        return sum(name.endswith("-00.tfrecord") - name.endswith("-03.tfrecord") for name in names)

    with start_two_node_cluster() as cluster:
        command = [
            sys.executable,
            "-m",
            "crash_tf",
            *flags,
            "--records=remote",
            "--ray_address",
            cluster.address,
        ]
        with subprocess.Popen(command, env=cluster.environment, cwd=tmp_path) as process:
            # Each node has one core, so two unfinished clips mean that the second is in the middle of one.
            while process.poll() is None and count_unfinished_clips() < 2:
                time.sleep(0.005)
            cluster.kill_second_node()
    assert process.returncode == 0
    assert read_contents(tmp_path / "remote") == read_contents(tmp_path / "local")
