"""Runs trials on Ray Tune. This is the only package that imports Ray."""
