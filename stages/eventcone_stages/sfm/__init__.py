"""Structure from motion: the metric ego-motion of a camera on a vehicle."""
