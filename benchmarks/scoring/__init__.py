"""Accuracy metrics. No module imports eventcone, and only `tracking` imports TrackEval."""
