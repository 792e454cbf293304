"""Hides people, faces and licence plates in the images that are saved or shown."""
