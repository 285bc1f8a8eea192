import json
import subprocess
import sys
import time

import pytest

import crash_tf
from tests.ray_cluster import start_two_node_cluster
from tests.scenes import generate_scene, write_loop_recording, write_scene

pytestmark = [pytest.mark.ray, pytest.mark.tensorflow]

pytest.importorskip("ray")

# The command itself, but a file that reaches the second node stalls there, to be caught in mid-scan.
STALLING_COMMAND = """
import os, pathlib, sys, time
from crash_tf.cli.main import main
from crash_tf.detection import dispatcher

stalled = pathlib.Path(sys.argv.pop())

def run_job(*call):
    from crash_tf.detection.jobs import run_file_job
    if os.environ.get("NODE") == "second":
        stalled.touch()
        time.sleep(3600)
    while not stalled.exists():
        time.sleep(0.05)
    return run_file_job(*call)

dispatcher.run_file_job = run_job
sys.exit(main())
"""


@pytest.fixture(scope="module")
def cluster():
    with start_two_node_cluster() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    write_loop_recording(directory / "card", generate_scene(9, crash_at=3), [3, 6])
    write_scene(directory / "card/other.mp4", 3, crash_at=2, seed=1)
    (directory / "card/empty.mp4").touch()
    return directory / "card"


@pytest.fixture(scope="module")
def arguments(model, card):
    return ("detect", card.name, f"--model={model}", "--format=json", "--scores")


@pytest.fixture(scope="module")
def local(cli, card, arguments):
    result = cli(*arguments, cwd=card.parent)
    assert sum(len(video["events"]) for video in json.loads(result.stdout)["videos"]) == 2
    return result.returncode, result.stdout, result.stderr


def test_a_cluster_gives_the_local_result(cli, cluster, card, arguments, local):
    result = cli(*arguments, "--ray_address", cluster.address, cwd=card.parent, env=cluster.environment)
    assert (result.returncode, result.stdout, result.stderr) == local


def test_a_cluster_scan_fills_the_catalog(cli, cluster, card, arguments, local, tmp_path):
    options = "--ray_address", cluster.address, "--output_dir", tmp_path
    cli(*arguments, *options, cwd=card.parent, env=cluster.environment)
    incidents = crash_tf.list_incidents(tmp_path)
    assert {i.id for i in incidents} == {fields["id"] for fields in json.loads(local[1])["incidents"]}
    assert all((tmp_path / i.views[0].clip).is_file() and not i.is_preliminary for i in incidents)


def test_it_does_so_too_when_a_node_is_killed_in_the_middle_of_a_file(
    cluster, card, arguments, local, tmp_path
):
    stalled = tmp_path / "stalled"
    command = [sys.executable, "-c", STALLING_COMMAND, *arguments, "--ray_address", cluster.address, stalled]
    options = {"cwd": card.parent, "env": cluster.environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            deadline = time.monotonic() + 300
            while not stalled.exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            cluster.kill_second_node()
            stdout, _ = process.communicate(timeout=300)
        finally:
            process.kill()
    assert (process.returncode, stdout) == local[:2]
