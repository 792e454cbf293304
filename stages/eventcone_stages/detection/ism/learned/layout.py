"""The network's output channels: one vote per grid cell."""

STRIDE = 8
"""Pixels of the network's input between cells."""
SIZE_MULTIPLE = 32
"""The input's sides are multiples of the coarsest stride."""
VIEW_COUNT = 8
"""Five views (front, half front, side, half rear, rear) and the mirror images of three, 45 degrees apart."""
PATCH_SIZE = 4
"""A vote's figure/ground patch is this many samples square, and twice as wide as its cell."""
LTRB_UNIT_PX = 16.0
"""The distance from the cell to a box edge at an output of zero."""

LTRB = slice(0, 4)
"""Log distances to the object's left, top, right and bottom edges: together, its centre and scale."""
LOG_SCALE = slice(4, 8)
"""Log expected error of each of those edges, as a fraction of the object's size."""
VIEW = slice(8, 8 + VIEW_COUNT)
FOREGROUND = slice(VIEW.stop, VIEW.stop + PATCH_SIZE**2)
CLASS = slice(FOREGROUND.stop, None)
"""Per class, the logit of the vote's weight: the probability that the cell is on such an object, times its box IoU.
A model's subclass logits follow those of its classes."""
