"""Race a folder of published models against their own runtimes and OpenVINO."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import dwplan
from benchmarks.models.published import is_chosen, make_feed
from benchmarks.models.suites import SUITES
from benchmarks.network_race import Job, make_parser
from benchmarks.report import findings_table, table
from benchmarks.results import describe_machine


def _jobs(folders: Sequence[Path], only: Sequence[str]) -> Iterator[Job]:
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        if path.suffix in (".onnx", ".tflite") and is_chosen(path, only):
            try:
                ports = dwplan.load(path).inputs
            except dwplan.onnx.UnsupportedModelError as error:
                print(f"Left out: {error}", file=sys.stderr)
            else:
                yield Job(path.stem, path, make_feed(path, ports))


def main() -> None:
    parser = make_parser("models", __doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, help="see `python -m benchmarks.models.published`"
    )
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["steady"])
    options = parser.parse_args()
    if not (jobs := list(_jobs(options.folders, options.only))):
        raise SystemExit("there is no such model that loads")
    print(describe_machine())
    for name in options.suites:
        lines, findings = SUITES[name](jobs, options)
        print(f"\n### {SUITES[name].__doc__}", table(lines), sep="\n\n")
        print("\n" + findings_table("target", findings), flush=True)


if __name__ == "__main__":
    main()
