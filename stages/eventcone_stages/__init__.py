"""The vision library behind eventcone: plain algorithm modules, and one thin `stage.py` for each step."""

import os

# Both libraries read these variables once, on import. Child processes inherit them.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
