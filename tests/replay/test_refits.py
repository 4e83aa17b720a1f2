"""A replay's refits in a second process."""

import time
from contextlib import closing

import numpy as np

from streamer.replay import refits
from tests.support.engine import batch, clock, engine, noise


def replayed(values, times, keys, share):
    detector = engine()
    detector.push(batch(values, 0, times, keys))
    while not (output := detector.advance()):
        share(detector, True)
    return output


def test_a_second_process_changes_no_result_and_its_death_loses_none(monkeypatch):
    times = np.repeat(clock(8), 3)
    values, keys = noise(len(times), 3, 0.9), ["a", "b", "c"] * (len(times) // 3)
    values[5000:5100, 1] += 12
    alone = replayed(values, times, keys, lambda detector, _: detector.fit_in_place())
    assert alone.events

    monkeypatch.setattr(refits, "_WORTH_A_PROCESS", -1)
    monkeypatch.setattr(refits, "_cores", lambda: 2)
    others = set(refits.multiprocessing.active_children())
    with closing(refits.Refits()) as share:
        sent, send = [], share._send
        monkeypatch.setattr(share, "_send", lambda refit: sent.append(send(refit)) or sent[-1])
        deadline = time.monotonic() + 120
        while not share._ready and time.monotonic() < deadline:
            share(engine(), False)
            time.sleep(0.05)
        shared = replayed(values, times, keys, share)
        assert any(sent)
        (worker,) = set(refits.multiprocessing.active_children()) - others
        worker.kill()
        for output in (shared, replayed(values, times, keys, share)):
            np.testing.assert_array_equal(output.scores, alone.scores)
            assert output.events == alone.events
