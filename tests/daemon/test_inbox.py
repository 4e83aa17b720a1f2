import numpy as np

from streamer.daemon.inbox import Inbox
from streamer.records import Messages


def messages(*offsets):
    values = [b"%d" % offset for offset in offsets]
    return Messages(values, [None] * len(values), np.array(offsets), np.array(offsets))


def test_no_batch_mixes_published_input_with_new_and_none_repeats_a_message():
    inbox = Inbox(offset=2)
    for run in (messages(1, 2, 3), messages(3, 5), messages(5), messages(8, 9)):
        inbox.put(run)
    batches = []
    while inbox:
        batch = inbox.batch(boundary=6)
        assert inbox.remove(batch) > 0
        batches.append(list(batch.values))
    assert batches == [[b"2", b"3", b"5"], [b"8", b"9"]]
    assert inbox.size == 0
