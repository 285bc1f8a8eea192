import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.parallel import THREADS_VARIABLE, get_core_count, map_jobs, report_progress
from tests.ray_cluster import find_free_port


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "2")


def test_jobs_run_concurrently_each_with_its_share_of_the_cores(tmp_path, monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "6")

    def wait_for_peer(job):
        (tmp_path / job).touch()
        for _ in range(6000):
            if len(list(tmp_path.iterdir())) == 2:
                return get_core_count(), os.environ["OPENBLAS_NUM_THREADS"]
            time.sleep(0.01)

    assert dict(map_jobs(wait_for_peer, "ab")) == {"a": (3, "1"), "b": (3, "1")}


def test_a_single_job_starts_no_process():
    assert list(map_jobs(lambda _: (os.getpid(), get_core_count()), ["job"])) == [("job", (os.getpid(), 2))]
    assert list(map_jobs(abs, [])) == []


def test_a_job_that_kills_its_worker_costs_only_itself():
    def compute_square(job):
        return os._exit(1) if job in (1, 2, 5) else job**2

    results = dict(map_jobs(compute_square, range(6), on_death=lambda job: "died"))
    assert results == {0: 0, 1: "died", 2: "died", 3: 9, 4: 16, 5: "died"}
    with pytest.raises(CrashTfError, match=r"crashed.* on 1"):
        list(map_jobs(compute_square, range(2)))


def test_an_error_is_raised_with_its_type_and_message():
    def fail(job):
        raise UsageError(f"bad {job}")

    with pytest.raises(UsageError) as raised:
        list(map_jobs(fail, "aa"))
    assert str(raised.value) == "bad a"


@pytest.mark.parametrize("jobs", ["a", "ab"])
def test_progress_reaches_the_caller(jobs):
    reports = []
    list(map_jobs(lambda _: report_progress(0.5), jobs, on_progress=lambda *report: reports.append(report)))
    assert sorted(reports) == [(job, 0.5) for job in jobs]


def test_closing_stops_the_workers_in_the_middle_of_their_jobs():
    with closing(map_jobs(lambda job: time.sleep(job) or os.getpid(), [0, 3600, 3600])) as results:
        _, worker = next(results)
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_unguarded_script_runs_once_and_its_workers_end_with_it(tmp_path, stop):
    script = tmp_path / "script.py"
    script.write_text(
        "import time\n"
        "from crash_tf.core.parallel import map_jobs\n"
        "print('top', flush=True)\n"
        "try:\n"
        "    for job, _ in map_jobs(lambda job: time.sleep(job), [0, 3600, 3600]):\n"
        "        print(job, flush=True)\n"
        "except KeyboardInterrupt:\n"
        "    pass\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], start_new_session=True, **pipes) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["top\n", "0\n"]
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        # The pipes end only when every worker that inherited them has ended.
        assert process.communicate(timeout=120) == ("", "")


def test_an_invalid_core_limit_is_named(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "all")
    with pytest.raises(UsageError, match=THREADS_VARIABLE):
        get_core_count()


@pytest.mark.parametrize("address", ["local", "127.0.0.1", "127.0.0.1:port", "ray://127.0.0.1:1"])
def test_a_ray_address_that_is_not_a_head_is_refused(address):
    with pytest.raises(UsageError, match="HOST:PORT"):
        list(map_jobs(abs, [1], address))


def test_an_absent_cluster_is_reported_without_retrying():
    address = f"127.0.0.1:{find_free_port()}"
    with pytest.raises(CrashTfError, match=f"no Ray cluster answers at {address}"):
        list(map_jobs(abs, [1], address))


def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CrashTfError, match=r"pip install.*\[ray\]"):
        list(map_jobs(abs, [1], "auto"))
