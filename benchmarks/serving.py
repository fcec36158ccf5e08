"""A loaded model's milliseconds for each clip: `python -m benchmarks.serving MODEL EXPORTED.onnx`."""

import json
import statistics
import sys
import timeit

import numpy as np
import onnxruntime

from harness.inference import load

if __name__ == "__main__":
    model, session = load(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
    clips = np.full((16, model.task.bodies, 60, len(model.task.layout.joints), 3), np.nan, np.float32)
    clips[:, 0] = np.random.default_rng(0).uniform(0.2, 0.8, clips[:, 0].shape)
    calls = {
        "`Recogniser.predict`": (lambda: model.predict(clips[0]), 1),
        "onnxruntime, one clip": (lambda: session.run(None, {"points": clips[:1]}), 1),
        "onnxruntime, 16 at once": (lambda: session.run(None, {"points": clips}), 16),
    }
    seconds = {
        name: statistics.median(timeit.repeat(call, number=1, repeat=11)) / n for name, (call, n) in calls.items()
    }
    print(json.dumps({name: 1000 * each for name, each in seconds.items()}))
