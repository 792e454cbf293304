"""The recipe of the subclass classifier."""
