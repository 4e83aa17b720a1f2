"""The experiments of the two papers behind the detector. docs/papers.md reads the results.

    python -m benchmarks.papers DATA [--only bagging] [--repeats 10] [--figures docs/papers]

DATA holds tabular/usps.npz, tabular/breastcancer_libsvm.npz and tabular/raetsch_*.npz, each
with arrays X and y (1 for novel); USPS has `digit` too. Tables go to stdout as Markdown.
Every draw is seeded.
"""

import argparse
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.papers import bagging, planted, raetsch


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["bagging", "planted", "raetsch"])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--figures", type=Path, default=Path("docs/papers"))
    arguments = parser.parse_args()
    tabular, repeats, figures = arguments.data / "tabular", arguments.repeats, arguments.figures
    for pattern in ("usps.npz", "breastcancer_libsvm.npz", "raetsch_*.npz"):
        if arguments.only != "planted" and not any(tabular.glob(pattern)):
            parser.error(f"{tabular / pattern} does not exist")
    if repeats < 1:
        parser.error(f"--repeats must be at least 1, got {repeats}")
    figures.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        if arguments.only in (None, "bagging"):
            bagging.run(tabular, repeats, figures)
        if arguments.only in (None, "planted"):
            planted.run(repeats, figures)
        if arguments.only in (None, "raetsch"):
            raetsch.run(tabular, repeats, figures)
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
