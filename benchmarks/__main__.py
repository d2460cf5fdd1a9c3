"""Run Offtake and its peers in turn on the same data, and say which targets are met."""

import argparse
import compileall
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import page
from benchmarks.bench import FULL_ROWS, Bench
from benchmarks.peers.installs import install_all
from benchmarks.results import as_text
from benchmarks.sections import matrix

# A server keeps running once started, so those that are busiest when idle come last. `burst`
# fills the services' catalogs, so it follows the others that use them.
SECTIONS = (
    *("postgres", "sqlite", "csv", "parquet", "ndjson", "verify", "rest", "sync"),
    *("mirror", "capture", "mariadb", "mongodb", "logs", "small", "tables", "masks"),
    *("service", "burst", "scaling", "parts"),
)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = f"any of {', '.join(SECTIONS)}, which are the default; or matrix"
    add("sections", nargs="*", metavar="SECTION", help=names)
    add("--rounds", type=int, default=3, help="times that each way with a target is run (3)")
    add("--rows", type=int, default=FULL_ROWS, help="the table's size, which scales all the work")
    add("--publish", action="store_true", help="put the figures in the docs and the README")
    add("--install", action="store_true", help="only install the peers")
    matrix.add_flags(parser)
    options = parser.parse_args()
    if unknown := set(options.sections) - {*SECTIONS, "matrix"}:
        parser.error(f"there is no section {unknown.pop()!r}")
    if options.rounds < 1 or options.rows < 1000:
        parser.error("give at least 1 round and 1000 rows")
    if options.publish and options.rows != FULL_ROWS:
        parser.error("the docs hold figures for the full size only")
    return options


def main() -> int:
    options = _options()
    if options.install:
        install_all()
        return 0
    # As installing does. Where Python may not write bytecode, each start would compile anew.
    for folder in ("shared", "services", "cli"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    missed, failed = [], []
    with Bench(options) as bench:
        for name in options.sections or SECTIONS:
            print(f"Running {name}", file=sys.stderr)
            start = time.monotonic()
            try:
                results = list(import_module(f"benchmarks.sections.{name}").run(bench))
                print(*map(as_text, results), sep="", flush=True)
                if options.publish and name in SECTIONS:
                    page.publish(name, results)
            except Exception:  # the other sections are still worth their minutes
                traceback.print_exc()
                failed.append(name)
                continue
            missed += [f"{r.title}: {t.what}" for r in results for t in r.targets if not t.met]
            print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    print("Missed:" if missed else "No target was missed.", *missed, sep="\n  ")
    if options.rows != FULL_ROWS:
        print(f"The targets are meant for {FULL_ROWS:,} rows.")
    if failed:
        print("These sections failed:", *failed)
    return bool(failed)


sys.exit(main())
