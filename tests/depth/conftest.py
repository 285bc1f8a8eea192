import functools
import http.server
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run_depth_command():
    """Runs `python -m depth.COMMAND`, after the statements in `setup` if there are any."""

    def run(command, *arguments, setup=None):
        start = ["-m", f"depth.{command}"]
        if setup:
            start = ["-c", f"{setup}\nimport runpy; runpy.run_module('depth.{command}', run_name='__main__')"]
        result = subprocess.run(
            [sys.executable, *start, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=Path(__file__).parents[2],
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves `directory` on loopback at `address`, records `requests`, and omits the last `omitted_bytes`."""
    state = types.SimpleNamespace(directory=tmp_path / "served", requests=[], omitted_bytes=0)
    state.directory.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            super().do_GET()

        def copyfile(self, source, target):
            target.write(source.read()[: -state.omitted_bytes or None])

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=state.directory)
    ) as server:
        state.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()
