import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("CRASH_TF_SHARED", ROOT.parent / "shared"))

# Subprocesses import this checkout from any working directory.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

# A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# epoll takes its timeout as 32-bit milliseconds. With a longer one, a download raises OverflowError.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) >= 2**31 // 1000:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"


def pytest_ignore_collect(collection_path, config):
    """Avoids the imports of a module that `-m "not A and not B"` deselects as a whole, such as TensorFlow."""
    terms = [re.fullmatch(r"not (\w+)", term) for term in config.option.markexpr.split(" and ")]
    if all(terms) and collection_path.match("test_*.py"):
        markers = "|".join(term[1] for term in terms)
        pattern = rf"^pytestmark = .*pytest\.mark\.({markers})\b"
        if re.search(pattern, collection_path.read_text(encoding="utf-8"), re.MULTILINE):
            return True
    return None


def _require_shared_directory(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs third-party {name} data in {SHARED / name}")
    return SHARED / name


@pytest.fixture(scope="session")
def footage():
    return _require_shared_directory("footage")


@pytest.fixture(scope="session")
def reference():
    return _require_shared_directory("reference")


@pytest.fixture(scope="session")
def cli():
    """Runs the real command in a subprocess, and fails on a traceback or a Python warning."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "crash_tf", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT, **options})
        assert "Traceback" not in result.stderr, result.stderr
        assert not re.search(r"\.py:\d+: \w*Warning: ", result.stderr), result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def chromium():
    """Headless Chromium, which can reach only 127.0.0.1."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    from tools.browser import start_browser

    with start_browser() as browser:
        yield browser


@pytest.fixture(autouse=True)
def reset_tensorflow_log_level(monkeypatch):
    """Keras imports JAX where it is installed, which sets this for every process that a test starts."""
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
