"""predict, evaluate, fuse, export and convert."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli.conventions import (
    FormatOption,
    JsonOption,
    new_app,
    parse_location,
    plain_errors,
    print_json,
    require_local,
    require_suffix,
)
from harness.errors import HarnessError
from harness.terminal import say, stdout

app = new_app()

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A trial's folder or model file, or a study for its fused streams.")
]
Network = Annotated[str | None, typer.Option(metavar="MODULE:CLASS", help="Allow the import of your own network.")]
PrecisionOption = Annotated[Literal["bf16", "fp16", "fp32"] | None, typer.Option(help="Default: as in training.")]
TrustOption = Annotated[
    bool, typer.Option("--trust-input", help="Label input however unlike the model's training clips it is.")
]
DeviceOption = Annotated[
    str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N. With auto, a GPU if one works.")
]
ScoresOut = Annotated[Path | None, typer.Option(help="A Parquet file to write the scores to.")]


@app.command(rich_help_panel="Models")
def predict(
    model: ModelArgument,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Files or folders.")],
    format: FormatOption = None,
    window: Annotated[int | None, typer.Option(metavar="N", help="Cut recordings into windows of N frames.")] = None,
    stride: Annotated[int | None, typer.Option(help="Frames between windows. Default: half a window.")] = None,
    fps: Annotated[float | None, typer.Option(min=0.001, help="Also give the segments in seconds.")] = None,
    network: Network = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = None,
    trust_input: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Label clips, or the segments of a long recording."""
    with plain_errors():
        if window is None and (stride or fps):
            raise HarnessError("--stride and --fps need --window.")
        from harness.cli.predictions import predictions, show_predictions
        from harness.inference import load

        recogniser = load(model, network=network, device=device, precision=precision, trust_input=trust_input)
        show_predictions(predictions(recogniser, inputs, format, window, stride, fps), as_json)


@app.command(rich_help_panel="Models")
def evaluate(
    model: ModelArgument,
    store: Annotated[str, typer.Argument(metavar="STORE", help="The store's folder.")],
    split: Annotated[str | None, typer.Option(metavar="S", help="Whose test clips to score.")] = None,
    out: ScoresOut = None,
    network: Network = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = None,
    trust_input: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score a model on the test side of a split."""
    with plain_errors():
        from harness.cli.accuracy import show_evaluation
        from harness.cli.outputs import require_scores_replaceable
        from harness.data.store import Store
        from harness.inference import load
        from harness.inference.evaluation import evaluate

        if out:
            require_scores_replaceable(out, "evaluate")
        opened = Store(parse_location(store))
        recogniser = load(model, network=network, device=device, precision=precision, trust_input=trust_input)
        scores = evaluate(recogniser, opened, split)
        if out:
            scores.save(out, written_by="evaluate")
        show_evaluation(scores, recogniser.classes, as_json)


@app.command(rich_help_panel="Models")
def fuse(
    scores: Annotated[list[Path], typer.Argument(metavar="SCORES...", help="Trials, score files or score pickles.")],
    weights: Annotated[
        str | None,
        typer.Option(metavar="W,W", help="One for each. Default: a study's usual weights for trials, else equal."),
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="For pickles: .pkl, .npz or text.")] = None,
    logits: Annotated[bool, typer.Option("--logits", help="Sum logits, as CTR-GCN does, not softmax scores.")] = False,
    out: ScoresOut = None,
    as_json: JsonOption = False,
) -> None:
    """Fuse score files, ours or other projects', joined on clip id."""
    with plain_errors():
        from harness.cli.accuracy import fusion_weights, show_fusion
        from harness.cli.outputs import require_scores_replaceable
        from harness.foreign_scores import read_labels, read_scores
        from harness.fusion import fuse

        if out:
            if out.resolve() in [path.resolve() for path in scores]:
                raise HarnessError(f"{out} is one of the inputs. Name another file to write.")
            require_scores_replaceable(out, "fuse")
        names = list(map(str, scores))
        chosen = fusion_weights(weights, scores)
        known = read_labels(labels) if labels else None
        streams = [read_scores(path, known) for path in scores]
        fused = fuse(streams, chosen, logits, names)
        if out:
            fused.save(out, written_by="fuse")
        show_fusion(list(zip(names, chosen, streams, strict=True)), fused, as_json)


@app.command(rich_help_panel="Models")
def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx")],
    network: Network = None,
    trust_input: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one ONNX file, from raw coordinates to fused probabilities."""
    with plain_errors():
        require_suffix(out, ".onnx")
        from harness.inference import load
        from harness.inference.export import export

        recogniser = load(model, network=network, device="cpu", precision="fp32", trust_input=trust_input)
        say(f"Tracing {len(recogniser.models)} network(s)")
        difference = export(recogniser, out)
        task = recogniser.task
        shape = ["clips", task.bodies, "frames", len(task.layout.joints), task.channels]
        if as_json:
            print_json({"file": str(out), "input": shape, "classes": task.classes, "difference": difference})
        else:
            stdout.print(
                f"{out}: points ({', '.join(map(str, shape))}) to probabilities (clips, {len(task.classes)}). "
                f"onnxruntime is within {difference:.1g} of torch.",
                soft_wrap=True,
            )


@app.command(rich_help_panel="Models")
def convert(
    project: Annotated[Literal["ctrgcn"], typer.Argument(help="Whose checkpoint it is.")],
    checkpoint: Annotated[Path, typer.Argument(help="Its .pt file.")],
    out: Annotated[Path, typer.Argument(help="A .safetensors file, or a folder to hold one.")],
    stream: Annotated[
        Literal["joint", "joint_vel", "bone", "bone_vel"], typer.Option(help="The checkpoint does not record it.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Import a checkpoint of the official CTR-GCN, with that project's preprocessing."""
    with plain_errors():
        from harness.inference.convert import convert_ctrgcn, save_converted

        require_local(out)
        model = convert_ctrgcn(checkpoint, stream)
        file = save_converted(model, out)
        preprocessing = model.recipe.data.preprocessing
        classes = len(model.task.classes)
        if as_json:
            print_json({"file": str(file), "preprocessing": preprocessing, "classes": classes})
        else:
            stdout.print(f"{file}: {classes} classes, with the preprocessing {preprocessing}", soft_wrap=True)
