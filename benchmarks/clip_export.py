"""CPU time to export the start of a finished run's first recording.

python benchmarks/clip_export.py OUT
"""

import sys
import tempfile
import time
from pathlib import Path

from eventcone_stages.clips import export_clip
from eventcone_stages.log.reader import Log

CASES = {"at most 960x540": {"redact": False, "max_size": (960, 540)}, "full size": {"redact": False}, "redacted": {}}
LENGTH_S = 6

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with Log(sys.argv[1]) as log, tempfile.TemporaryDirectory() as directory:
        for name, options in CASES.items():
            start_s = time.process_time()
            export_clip(log, log.list_streams()[0]["name"], 0, LENGTH_S, Path(directory, "clip.mp4"), **options)
            print(f"{LENGTH_S} s, {name}: {time.process_time() - start_s:.1f} s")
