"""Ground plane estimation for a moving camera, with self-calibration of its mount and lens."""
