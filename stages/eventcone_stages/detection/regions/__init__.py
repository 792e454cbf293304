"""The image regions in which objects can appear."""
