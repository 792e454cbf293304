import os
import re
import subprocess
import sys
from pathlib import Path

import eventcone_stages

MODULE = """
from eventcone_stages.core.jit import jit

@jit()
def double(value):
    return 2 * value

@jit(fastmath=True)
def add_one(value):
    return double(value) + 1

print(add_one(20))
"""


def run_without_default_cache_directories(directory, **variables):
    """A file occupies the path of each default directory, which stops root too."""
    (directory / "module.py").write_text(MODULE)
    (directory / "__pycache__").touch()
    (directory / "home").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory / "home"), **variables}
    return subprocess.run([sys.executable, directory / "module.py"], env=environment, capture_output=True, text=True)


def test_functions_compile_without_a_writable_cache_and_warn_once(tmp_path):
    result = run_without_default_cache_directories(tmp_path)
    assert result.stdout == "41\n"
    assert result.stderr.count("NUMBA_CACHE_DIR") == 1


def test_functions_are_cached_in_numba_cache_dir(tmp_path):
    result = run_without_default_cache_directories(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert (result.stdout, result.stderr) == ("41\n", "")
    assert len(list((tmp_path / "cache").rglob("*.nbi"))) == 2


def test_only_the_jit_module_imports_numba():
    paths = Path(eventcone_stages.__file__).parent.rglob("*.py")
    importers = [path.name for path in paths if re.search(r"(import|from) numba\b", path.read_text())]
    assert importers == ["jit.py"]
