import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.telemetry.cameras import WRITERS


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux resource limits")
def test_corrupt_telemetry_is_read_within_the_cpu_and_memory_limits(tmp_path):
    command = [sys.executable, "-m", "tests.telemetry.fuzzer", tmp_path, "40"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [f"{camera} 40" for camera in WRITERS]
