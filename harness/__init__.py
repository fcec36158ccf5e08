"""A training harness for skeleton-based action recognition."""

__version__ = "0.2.0.dev0"
