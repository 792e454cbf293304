"""The learned model: descriptors, codebook and votes fitted by gradient descent. Only `voter` runs without torch."""
