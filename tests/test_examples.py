import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "examples"
PRINTS = {
    "compare.py": r"(?s)^off: .+^floor: .+",
    "stream_trace.py": r"^ *\d+\.\d\d nats  .+",
    "structured.py": r"^subject='\w+'$",
    "offline.py": r"^floor: .+",
}
# That changes the order in which Python cleans up, and a script must still end.
AFTER_A_TEMPORARY_FOLDER = """
import runpy, sys, tempfile
tempfile.TemporaryDirectory().cleanup()
sys.path[0] = (script := sys.argv.pop(1)).rpartition("/")[0]
kept = runpy.run_path(script, run_name="__main__")
"""


@pytest.mark.parametrize("name", sorted({path.name for path in FOLDER.glob("*.py")} - {"setting.py"}))
def test_an_example_runs_as_it_is(default, tiny_model, name):
    command = [sys.executable, "-c", AFTER_A_TEMPORARY_FOLDER, FOLDER / name, *[tiny_model] * (name == "offline.py")]
    result = subprocess.run(
        command, env=os.environ | {"NOLAN_URL": f"{default.url}/v1"}, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert re.search(PRINTS[name], result.stdout, re.MULTILINE)
