"""Lifting of 2D boxes in the image to 3D objects on the ground plane."""
