"""Tests the connection to each camera of a site."""

from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from statistics import median

from eventcone.service.camera_config import LiveCamera, group_by_account
from eventcone_stages.errors import UsageError
from eventcone_stages.sources.live.connection import LoginError, StreamError, decode_stream

PROBE_DURATION_S = 1.5


def probe_cameras(cameras: list[LiveCamera]) -> dict[str, tuple[bool, str]]:
    """Return, by camera name, whether the camera can be used and a description of the result.

    Accounts are probed concurrently. The channels of a recorder share one account, and are probed in turn.
    """
    with ThreadPoolExecutor(len(accounts := group_by_account(cameras))) as pool:
        results = ChainMap(*pool.map(_probe_account, accounts))
    return {camera.name: results[camera.name] for camera in cameras}


def _probe_account(cameras: list[LiveCamera]) -> dict[str, tuple[bool, str]]:
    """Stop logging in after a refusal, which repeated for each channel would lock the account."""
    results, refused_name = {}, None
    for camera in cameras:
        if refused_name:
            is_usable, description = False, f"not tried, because the same login was refused for {refused_name}"
        else:
            try:
                is_usable, description = True, _describe_stream(camera)
            except (StreamError, UsageError) as error:
                is_usable, description = False, str(error)
                refused_name = camera.name if isinstance(error, LoginError) else None
        results[camera.name] = is_usable, f"{camera.stream_options.display_name}: {description}"
    return results


def _describe_stream(camera: LiveCamera) -> str:
    times_s: list[float] = []
    with closing(decode_stream(camera.stream_options)) as frames:
        for decoded in frames:
            times_s.append(decoded.time_s)
            if decoded.time_s - times_s[0] >= PROBE_DURATION_S:
                break
    camera.camera.to_camera(decoded.size, camera.camera.mount or "fixed")
    fps = 1 / median([later - earlier for earlier, later in pairwise(times_s)] or [1.0])
    return f"{decoded.size[0]}x{decoded.size[1]} at {fps:.0f} frames a second"
