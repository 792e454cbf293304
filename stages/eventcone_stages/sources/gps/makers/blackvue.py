"""BlackVue's accelerometer log: a `.3gf` file, or a `3gf ` box in the clip. Its GPS is NMEA."""

from dataclasses import replace

import numpy as np

from eventcone_stages.sources.gps.acceleration import AccelerationSeries, make_acceleration_series

_SAMPLE = np.dtype([("time_ms", ">u4"), ("counts", ">i2", 3)])
_COUNTS_PER_G = 128
_END_MS = 0xFFFFFFFF


def parse_accelerations(data: bytes) -> AccelerationSeries | None:
    """Return the samples in `data`, timed from the clip's first frame. Padding follows the last."""
    samples = np.frombuffer(data, _SAMPLE, len(data) // _SAMPLE.itemsize)
    samples = samples[(samples["time_ms"] != _END_MS) & samples["counts"].any(axis=1)]
    series = make_acceleration_series(np.c_[samples["time_ms"] / 1000, samples["counts"] / _COUNTS_PER_G])
    return series and replace(series, is_clip_timed=True)
