"""Seeded street scenes with exact poses, boxes, masks, views and tracks, for tests, samples and training."""

from eventcone_stages.synthetic.conditions import Conditions
from eventcone_stages.synthetic.routes import Actor, Route
from eventcone_stages.synthetic.scene import Scene, pinhole
from eventcone_stages.synthetic.training import make_training_scene, training_picture

__all__ = ["Actor", "Conditions", "Route", "Scene", "make_training_scene", "pinhole", "training_picture"]
