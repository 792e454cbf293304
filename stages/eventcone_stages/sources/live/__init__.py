"""Live camera input: reconnection, timestamps, and delivery of the newest frame."""
