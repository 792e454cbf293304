"""Frames to detections: where to search, whether to search, and the detectors."""
