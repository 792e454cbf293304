"""Live cameras: one process per camera, supervised by a service that also applies retention to the log."""
