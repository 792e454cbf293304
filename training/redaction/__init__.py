"""The recipe of the plate and face network."""
