"""The telemetry of dependencies is off without any setting by the user."""

import os
import subprocess
import sys

PROGRAM = """
import os, sys

def check_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(9)  # Exit before the import can send anything.

sys.addaudithook(check_import)
from eventcone import run
from eventcone.processes.executor import SubprocessExecutor
from eventcone_stages.detection.ism.model_file import load_model
from huggingface_hub import constants

load_model()
with SubprocessExecutor(1) as executor:
    print(executor.submit(os.getenv, "ORT_DISABLE_TELEMETRY").result(), constants.HF_HUB_DISABLE_TELEMETRY)
"""


def test_telemetry_is_off_and_no_device_id_is_stored(tmp_path):
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    result = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "1 True\n"), result.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
