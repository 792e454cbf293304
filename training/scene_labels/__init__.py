"""Rebuilds the network of the `scene_labels` stage."""
