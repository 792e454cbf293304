"""Event-cone tracking: associates per-frame objects into trajectories with identities."""
