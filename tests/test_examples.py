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


@pytest.mark.parametrize("name", sorted({path.name for path in FOLDER.glob("*.py")} - {"setting.py"}))
def test_an_example_runs_as_it_is(default, tiny_model, name):
    command = [sys.executable, FOLDER / name, *[tiny_model] * (name == "offline.py")]
    result = subprocess.run(
        command, env=os.environ | {"NOLAN_URL": f"{default.url}/v1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert re.search(PRINTS[name], result.stdout, re.MULTILINE)
