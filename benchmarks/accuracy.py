"""Whether the fast paths train to the same result as plain torch in float32, on real SBU."""

import statistics
from collections.abc import Iterator

from benchmarks.bench import ROOT, Bench, Row
from harness.artifacts import Inventory

SEEDS = [0, 1, 2, 3]
PATHS = {"Kernels, bf16": ("bf16", "1"), "Kernels, fp32": ("fp32", "1"), "Plain torch, fp32": ("fp32", "0")}


def summary(values: list[float]) -> str:
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


def accuracy(bench: Bench) -> Iterator[Row]:
    for path, (precision, kernels) in PATHS.items():
        output = bench.new_output()
        overrides = [f"datasets.sbu.source={bench.data / 'sbu'}", f"output={output}", f"train.precision={precision}"]
        grid = [
            "train.epochs=30",
            "experiments=null",
            "data.stream=joint",
            f"experiments.seeds.grid.train.seed={SEEDS}",
        ]
        study = ("-m", "harness.launch", ROOT / "configs/sbu_fold1.yaml", *overrides, *grid, "--json")
        top1 = [result["top1"] for result in bench.python(*study, HARNESS_KERNELS=kernels).json()["results"]]
        losses = [sum(e.loss for e in record.history[-5:]) / 5 for record in Inventory(output).records.values()]
        yield Row(f"{path}, {len(SEEDS)} seeds", f"top-1 {summary(top1)}, training loss {summary(losses)}")
