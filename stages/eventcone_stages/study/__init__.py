"""The traffic study of a fixed camera's log. Start at `compute.py`."""
