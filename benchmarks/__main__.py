"""The command line."""

import argparse
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import BUILD_DIRECTORY
from benchmarks.engines import ENGINES, PEERS, is_installed
from benchmarks.layers import Layer
from benchmarks.race import Track
from benchmarks.report import markdown
from benchmarks.results import Results, describe_machine
from benchmarks.schedule import run_suites
from benchmarks.suites import SUITES, Suite
from benchmarks.sweep import random_layers

_OVERHEADS = "overheads"


def main() -> int:
    parser = _make_parser()
    options = parser.parse_args()
    if unknown := set(options.suites) - {*SUITES, _OVERHEADS, "all"}:
        parser.error(f"no suite is called {', '.join(sorted(unknown))}; --help lists them")
    if missing := [e for e in options.engines or [] if e != "all" and not is_installed(e)]:
        parser.error(f"not installed: {', '.join(missing)}; see docs/benchmarks.md")
    options.output.mkdir(parents=True, exist_ok=True)

    results = Results.load(options.load) if options.load else _measure(options)
    if not results.rows and not results.overheads:
        parser.error("no layer of these suites matches --families and --layers")
    results.save(options.output / "results.json")
    (options.output / "results.md").write_text(markdown(results), "utf-8")
    (options.output / "summary.md").write_text(markdown(results, every_layer=False), "utf-8")
    print(markdown(results, every_layer=not options.summary), flush=True)
    if options.chart != "none":
        _draw_charts(results, options.output, options.chart)
    print(f"Saved in {options.output}", file=sys.stderr)

    # A missed target is a finding. A wrong result or a crash of dwplan's is a failure.
    return any(name.startswith("dwplan") for row in results.rows for name in row.errors)


def _measure(options: argparse.Namespace) -> Results:
    names = [*SUITES, _OVERHEADS] if "all" in options.suites else options.suites
    suites = {name: SUITES[name] for name in names if name != _OVERHEADS}
    layers = {name: _choose_layers(suite, options) for name, suite in suites.items()}
    engines = {name: _choose_engines(suite, options.engines) for name, suite in suites.items()}
    track = Track(options.rounds, options.turn / 1000)
    results = Results(describe_machine(), list(run_suites(layers, engines, options.threads, track)))
    results.rows.sort(key=lambda row: names.index(row.suite))
    if _OVERHEADS in names:
        from benchmarks.overheads import measure_overheads  # the peers can race without dwplan

        results.overheads = measure_overheads()
    return results


def _choose_layers(suite: Suite, options: argparse.Namespace) -> list[Layer]:
    if suite.is_sweep:
        dense = "dense" in suite.families
        layers = random_layers(options.count, options.seed, dense=dense, dtype=options.dtype)
    else:
        layers = suite.listed_layers()
    return [
        layer
        for layer in layers
        if (not options.families or layer.family in options.families)
        and any(fnmatchcase(layer.name, pattern) for pattern in options.layers)
    ]


def _choose_engines(suite: Suite, asked: list[str] | None) -> list[str]:
    if asked and "all" not in asked:
        return asked
    with_peers = asked or not suite.is_sweep
    return [e for e in ENGINES if e not in PEERS or (with_peers and is_installed(e))]


def _draw_charts(results: Results, directory: Path, extension: str) -> None:
    from benchmarks.chart import draw_chart  # Matplotlib is slow to import, and optional

    races = results.by_race()
    for suite in dict.fromkeys(name for name, _ in races):
        panels = {threads: rows for (name, threads), rows in races.items() if name == suite}
        draw_chart(suite, panels, directory / f"{suite}.{extension}")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _make_parser() -> argparse.ArgumentParser:
    titles = {name: suite.title for name, suite in SUITES.items()}
    titles |= {_OVERHEADS: "Importing, planning, calling, scratch and many callers", "all": ""}
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Race dwplan against other libraries and against the hardware's floor.",
        epilog="suites:\n" + "\n".join(f"  {name:17}{title}" for name, title in titles.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", default=["nhwc", "dense"], help="default: nhwc dense")
    add("-t", "--threads", nargs="+", type=_positive, default=[1], help="default: 1")
    add("-f", "--families", nargs="+", help="only layers of these families")
    add("-l", "--layers", nargs="+", default=["*"], help="only these layers; * is a wildcard")
    add(
        "-e",
        "--engines",
        nargs="+",
        choices=[*ENGINES, "all"],
        metavar="ENGINE",
        help=f"{', '.join(ENGINES)} or all; default: those installed, but no peer in a sweep",
    )
    add("--rounds", type=_positive, default=5, help="turns per engine and layer; default: 5")
    add("--turn", type=_positive, default=12, help="milliseconds per turn; default: 12")

    add = parser.add_argument_group("sweeps").add_argument
    add("--count", type=_positive, default=100, help="how many shapes; default: 100")
    add("--seed", type=int, default=0, help="default: 0")
    add("--dtype", choices=["float32", "float16", "float64", "int8", "uint8"], default="float32")

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", type=Path, default=BUILD_DIRECTORY, help="default: build/benchmarks")
    add("-s", "--summary", action="store_true", help="print no line per layer")
    add("--chart", choices=["png", "svg", "none"], default="png")
    add("--load", nargs="+", type=Path, metavar="JSON", help="report saved runs; time nothing")
    return parser


if __name__ == "__main__":
    sys.exit(main())
