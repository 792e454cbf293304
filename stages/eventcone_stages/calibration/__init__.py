"""Fixed cameras: manual calibration, calibration from tracks, and displacement detection."""
