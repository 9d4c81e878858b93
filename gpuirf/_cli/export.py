"""`gpuirf export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gpuirf._deploy.atomic import replacing
from gpuirf._deploy.onnx_graph import to_onnx
from gpuirf._reader.reading import some

from . import flags
from .forests import load_model
from .output import check_outputs, with_folder


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="such as model.onnx"
    )


def export(args: Namespace) -> None:
    """Write a saved model as ONNX, with an input for each column."""
    if args.out.suffix.lower() != ".onnx":
        raise ValueError(f"This writes ONNX, so --out must end in .onnx, and {args.out} does not.")
    check_outputs([args.out], [args.model])
    exported = to_onnx(load_model(args.model), raw=True)
    with replacing(with_folder(args.out)) as [draft]:
        draft.write_bytes(exported.SerializeToString())
    print(f"Wrote {args.out}. It takes a vector for each column:")
    by_form: dict[str, list[str]] = {}
    for port in exported.graph.input:
        by_form.setdefault(port.doc_string, []).append(port.name)
    for form, names in by_form.items():
        print(f"  {some(names, 24)}: {form}")
    print(f"It gives {some([port.name for port in exported.graph.output])}.")
