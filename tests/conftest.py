import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests import ROOT

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a scratch folder. It must exit with `expect`."""

    def run(*arguments, expect=0, **options):
        command = [sys.executable, "-m", "beltwise", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240, **options)
        assert result.returncode == expect, result.stderr
        return result

    return run
