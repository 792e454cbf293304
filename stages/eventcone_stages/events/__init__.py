"""Event rules on committed tracks: driving incidents for a vehicle camera, and site events for a fixed camera."""
