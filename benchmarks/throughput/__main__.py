"""Records per CPU-second of the daemon on Apache Kafka, beside what a user would write instead.

    python -m benchmarks.throughput [rates | keys | tenfold | delay | CASE]...

It needs the extras `dev` and `bench`. The daemon has its default settings, so refits, transactions
and stored state are on. Its CPU time runs from after the warm-up, which takes a tenth of the
records or more, to the end of the process.
"""

import click

from benchmarks.markdown import print_table
from benchmarks.throughput import tables
from benchmarks.throughput.cases import Bench
from benchmarks.throughput.load import broker_at


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--brokers", help="Use a running broker, on which topics named test-* remain.")
@click.option("--scale", default=1.0, help="Below 1, fewer records and 100 keys: a quick look.")
def main(names, brokers, scale):
    with broker_at(brokers) as broker:
        bench = Bench(broker, scale)
        if unknown := set(names) - {*tables.TABLES, *bench.cases}:
            choices = ", ".join({**tables.TABLES, **bench.cases})
            raise click.UsageError(f"no {', '.join(unknown)}; choose from {choices}")
        for name in names or tables.TABLES:
            if name in tables.TABLES:
                print_table(tables.TABLES[name](bench))
        if rows := [tables.single(bench, name) for name in names if name not in tables.TABLES]:
            print_table([["case", "result", "refits"], *rows])


if __name__ == "__main__":
    main()
