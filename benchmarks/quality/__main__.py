"""Detection on labelled streams, beside peers: `python -m benchmarks.quality FOLDER [TABLE]...`.

FOLDER has an index.csv of its streams. The tables are printed as Markdown.
"""

from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from benchmarks.quality import detector, streams
from benchmarks.quality.tables import TABLES, Bench


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--reuse", is_flag=True, help="Take the peers' scores from their last run.")
def main(folder: Path, tables: tuple[str, ...], reuse: bool) -> None:
    with threadpool_limits(1):
        labelled = streams.read_all(folder)
        bench = Bench(folder, labelled, [detector.run(stream) for stream in labelled], reuse)
        for name in tables or TABLES:
            header, *rows = TABLES[name](bench)
            for row in [header, ["---"] * len(header), *rows]:
                print("|", " | ".join(row), "|")
            print(flush=True)


if __name__ == "__main__":
    main()
