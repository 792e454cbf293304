"""The recipe of the built-in detectors."""
