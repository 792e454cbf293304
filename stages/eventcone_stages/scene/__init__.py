"""Scene labels and context: road, pavement, sky and the own vehicle, and a prior on detections."""
