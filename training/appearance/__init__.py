"""The recipe of the appearance network."""
