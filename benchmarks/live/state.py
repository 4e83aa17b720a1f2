"""What the fleet writes to its state topic over hours, with the daemon's schedule on event time."""

import itertools

from benchmarks.live.fleet import Veterans, checkpoint, message, one_second
from streamer.daemon.schedule import Schedule
from streamer.settings.daemon import DaemonSettings
from streamer.state import Store


def state_over_input(veterans: Veterans, keys: int, seconds: int) -> tuple[float, float]:
    """Bytes of state for a byte of input, and the seconds between checkpoints.

    Both count up to the last checkpoint. Keys and deletions count as state.
    """
    engine, store = veterans.engine(keys), Store()
    store.write(checkpoint("", 0, 1, engine.dump(whole=True)))
    schedule, read, totals = Schedule(DaemonSettings(), 0, 0, 0), 0, []
    for second, values in enumerate(itertools.islice(veterans.seconds(keys), seconds)):
        engine.process(one_second(values, second, 0, keys))
        size = keys * len(message(keys // 2, second, values[0].tolist()))
        schedule.read(size)
        read, now, position = read + size, second + 1, keys * (second + 1)
        if schedule.state_is_due(now, position):
            records = itertools.chain(*store.write(checkpoint("", 0, 1, engine.dump())))
            written = sum(len(key) + len(value or b"") for key, value in records)
            schedule.commit_began(now, position, with_state=True)
            schedule.commit_ended(written)
            totals.append((written, read, now))
    _, read, now = totals[-1]
    return sum(written for written, _, _ in totals) / read, now / len(totals)
