"""The output files: tracks, the camera parameters used, and exports for other tools."""
