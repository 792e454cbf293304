"""Self-calibration of a camera on a moving vehicle."""
