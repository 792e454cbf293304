"""Video files as one stream of frames with UTC times and GPS fixes."""
