"""Independent jobs, distributed over this machine's cores or over a Ray cluster."""

import itertools
import logging
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Pipe, wait
from typing import Any, cast
from urllib.parse import urlsplit

import cloudpickle
import loky.backend.resource_tracker
from loky.backend.process import LokyProcess

from crash_tf.core.errors import CrashTfError, UsageError

THREADS_VARIABLE = "CRASH_TF_THREADS"
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
"""The environment in which libraries start no threads of their own, which would spin on busy cores."""
MAX_RAY_JOBS_IN_FLIGHT = 2000
RAY_RETRIES = 3

_WORKER_DIED = object()
_progress: ContextVar[Callable[[float], Any]] = ContextVar("progress", default=lambda fraction: None)


def get_core_count() -> int:
    """The cores that this process may use: all that the system allows, or a worker's allocation."""
    limit = os.environ.get(THREADS_VARIABLE) or str(loky.cpu_count())
    if not limit.isdecimal() or int(limit) < 1:
        raise UsageError(f"{THREADS_VARIABLE} must be a positive integer, not {limit!r}")
    return int(limit)


def report_progress(fraction: float) -> None:
    """Passes the calling job's completed fraction to `on_progress`. It has no effect on a Ray cluster."""
    _progress.get()(fraction)


def map_jobs[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    ray_address: str | None = None,
    on_death: Callable[[Job], Result] | None = None,
    on_progress: Callable[[Job, float], Any] = lambda job, fraction: None,
    isolate: bool = False,
) -> Generator[tuple[Job, Result], None, None]:
    """Yields each job with its result as it finishes. Closing the generator stops the workers.

    Jobs start in the given order, in processes that do not import the caller's `__main__`. A single job runs
    in this process unless `isolate` is set. `function` gets its thread count from `get_core_count()`, and its
    exceptions are raised again here. A job that kills its worker yields `on_death(job)`, and the others
    continue; without `on_death` it is an error.
    A collection is iterated once, as workers become free, so it may reorder the jobs that have not started.
    On a cluster the workers have another working directory, so paths must be absolute.
    """
    jobs = jobs if isinstance(jobs, Collection) else list(jobs)
    if ray_address and jobs:
        finished = _run_on_ray(function, jobs, ray_address)
    elif len(jobs) > 1 or (jobs and isolate):
        finished = _run_in_processes(function, jobs, on_progress)
    else:
        finished = _run_in_current_process(function, jobs, on_progress)
    with closing(finished):
        for job, result in finished:
            if result is not _WORKER_DIED:
                yield job, result
            elif on_death:
                yield job, on_death(job)
            else:
                raise CrashTfError(f"a worker process crashed or ran out of memory on {job}")


def _run_in_current_process[Job](
    function: Callable[[Job], Any], jobs: Collection[Job], on_progress: Callable[[Job, float], Any]
) -> Generator[tuple[Job, Any], None, None]:
    for job in jobs:
        context = copy_context()
        context.run(_progress.set, partial(on_progress, job))
        yield job, context.run(function, job)


def _run_in_processes[Job](
    function: Callable[[Job], Any], jobs: Collection[Job], on_progress: Callable[[Job, float], Any]
) -> Generator[tuple[Job, Any], None, None]:
    """Each worker has its own pipe, which identifies the job of a dead worker. A process pool cannot."""
    worker_count = min(get_core_count(), len(jobs))
    threads = str(-(-get_core_count() // worker_count))
    environment = {**SINGLE_THREAD_ENVIRONMENT, THREADS_VARIABLE: threads, "PYTHONSAFEPATH": "1"}
    pickled_function = cloudpickle.dumps(function)
    parent_monitor, parent_handle = Pipe(duplex=False)
    pending = iter(jobs)
    workers: dict[Any, LokyProcess] = {}
    running: dict[Any, Job] = {}

    def start_worker() -> Any:
        pipe, worker_pipe = Pipe()
        arguments = (worker_pipe, parent_monitor, pickled_function)
        worker = LokyProcess(target=_run_worker, args=arguments, env=environment, daemon=True)
        with worker_pipe, _block_sigint():
            worker.start()
            workers[pipe] = worker
        return pipe

    def submit_job(pipe: Any, job: Job) -> None:
        running[pipe] = job
        with suppress(ConnectionError):  # A dead worker is detected when its result is read.
            pipe.send_bytes(cloudpickle.dumps(job))

    try:
        for pipe in [start_worker() for _ in range(worker_count)]:
            submit_job(pipe, next(pending))
        while running:
            pipe = cast(Any, wait(list(running))[0])
            try:
                kind, payload = pipe.recv()
            except (EOFError, OSError):
                kind, payload = "result", _WORKER_DIED
            if kind == "error":
                raise payload
            if kind == "progress":
                on_progress(running[pipe], payload)
                continue
            job = running.pop(pipe)
            for next_job in itertools.islice(pending, 1):
                submit_job(start_worker() if payload is _WORKER_DIED else pipe, next_job)
            yield job, payload
    finally:
        parent_handle.close()
        parent_monitor.close()
        for worker in workers.values():
            worker.terminate()
        for pipe, worker in workers.items():
            worker.join()
            pipe.close()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """A child process inherits the signal mask, so Ctrl-C cannot cause a traceback during its start-up."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    # The first process would start both trackers, and starting one clears the mask.
    loky.backend.resource_tracker.ensure_running()
    resource_tracker.ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_worker(pipe: Any, parent_monitor: Any, pickled_function: bytes) -> None:
    """Runs jobs in a worker until the parent terminates it or exits."""

    def exit_with_parent() -> None:
        wait([parent_monitor])
        os._exit(0)

    def send_message(kind: str, payload: Any) -> None:
        pipe.send_bytes(cloudpickle.dumps((kind, payload)))

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    _progress.set(partial(send_message, "progress"))
    try:
        function = pickle.loads(pickled_function)
        while True:
            send_message("result", function(pipe.recv()))
    except Exception as error:
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        with suppress(OSError):
            send_message("error", error)
            wait([parent_monitor])


def _check_reachable(address: str) -> None:
    """Ray would retry a wrong address for minutes, and would take "local" as a request to start a cluster."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise UsageError(f"the Ray address must be the head's HOST:PORT, or auto, not {address!r}") from None
    except OSError as error:
        raise CrashTfError(f"no Ray cluster answers at {address}: {error}") from error


@contextmanager
def _connect_to_ray(address: str) -> Iterator[Any]:
    """Yields the connected `ray` module. An existing connection is reused and left open."""
    if address != "auto":
        _check_reachable(address)
    try:
        import ray
    except ModuleNotFoundError as error:
        raise CrashTfError(
            'this needs the ray extra: run  pip install ".[ray]"  in the crash-tf directory'
        ) from error
    if ray.is_initialized():
        yield ray
        return
    with redirect_stdout(sys.stderr):  # Ray would print the loss of a node among the results.
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise CrashTfError(f"cannot join the Ray cluster at {address}: {error}") from error
        try:
            yield ray
        finally:
            ray.shutdown()


def _run_on_ray[Job](
    function: Callable[[Job], Any], jobs: Collection[Job], address: str
) -> Generator[tuple[Job, Any], None, None]:
    def run(pickled_function: bytes, job: Job) -> Any:
        import cv2

        os.environ[THREADS_VARIABLE] = "1"  # Ray limits the BLAS pools by itself.
        cv2.setNumThreads(1)
        return pickle.loads(pickled_function)(job)

    pending = iter(jobs)
    running: dict[Any, Job] = {}
    with _connect_to_ray(address) as ray:
        task = ray.remote(num_cpus=1, max_retries=RAY_RETRIES)(run)
        shared_function = ray.put(cloudpickle.dumps(function))
        try:
            for _ in range(len(jobs)):
                for job in itertools.islice(pending, MAX_RAY_JOBS_IN_FLIGHT - len(running)):
                    running[task.remote(shared_function, job)] = job
                (done,), _ = ray.wait(list(running))
                try:
                    result = ray.get(done)
                except ray.exceptions.RayTaskError as error:
                    if isinstance(error.cause, CrashTfError | OSError):
                        raise error.cause from error
                    raise CrashTfError(
                        f"a node failed; check that it has this version of crash-tf:\n{error}"
                    ) from error
                except ray.exceptions.RayError:
                    result = _WORKER_DIED
                yield running.pop(done), result
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)
