"""Implicit Shape Model detectors: patches vote for objects, and the votes give hypotheses, masks and scores."""
