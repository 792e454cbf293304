"""Cameras, planes and boxes."""
