"""A dashcam's card, or any set of clips: find them, join them into trips, run those in parallel, and resume."""
