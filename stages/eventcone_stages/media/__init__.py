"""Decoding, encoding, drawing on and blurring images."""
