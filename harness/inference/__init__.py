"""Using a trained model: `load` it, then `predict`, `predict_files` or `segments`."""

from harness.inference.recogniser import Prediction, Recogniser, load
from harness.inference.windows import Segment

__all__ = ["Prediction", "Recogniser", "Segment", "load"]
