"""`streamer`, with trouble at exact moments: python -m tests.support.faults JSON run ...

slow_refit    [n, seconds]  the nth refit takes that much longer
failed_refits n             every refit from the nth on raises
failed_polls  n             every nth poll that has fetched messages raises instead
stuck         true          the first poll never returns
large_state                 every partition's state counts as large, and each restore is logged
ignored_stored_settings     re-reading gives other scores, as with another version
kill, freeze  moment        SIGKILL or SIGSTOP to itself, the first time that it gets there

A moment is "refit", or a step of the commit that has just been acknowledged: "events", "offset",
"parts" or "head". Those of the commit count only from the first one with events on. "rekeyed" is
after the first messages have been sent to the internal topic.
"""

import itertools
import json
import os
import signal
import sys
import threading
import time
from dataclasses import replace

import structlog

from streamer.cli import main
from streamer.daemon import assignment, restore
from streamer.detector import refit
from streamer.kafka import clients
from streamer.kafka.client import Retriable

log = structlog.get_logger()


def install(faults):
    fit_model, choose, refits = refit.fit_model, clients.choose, itertools.count(1)

    def reached(moment):
        for name, number in (("kill", signal.SIGKILL), ("freeze", signal.SIGSTOP)):
            if faults.get(name) == moment:
                del faults[name]
                log.info(f"fault: {name}", moment=moment)
                os.kill(os.getpid(), number)

    def troubled_fit(*arguments, **options):
        number = next(refits)
        if number > 1:
            reached("refit")
        if number >= faults.get("failed_refits", number + 1):
            raise ArithmeticError("a planted failure")
        if number == faults.get("slow_refit", [0])[0]:
            log.info("fault: slow refit")
            time.sleep(faults["slow_refit"][1])
            log.info("fault: over")
        return fit_model(*arguments, **options)

    class Watched:
        armed = False

        def __init__(self, settings, name):
            self._writer = choose(settings).writer(settings, name)

        def __getattr__(self, name):
            return getattr(self._writer, name)

        def send(self, records):
            self._writer.send(records)
            if any(record.topic.endswith("alerts") for record in records):
                Watched.armed = True
                reached("events")
            elif records and records[0].topic.endswith("rekeyed"):
                reached("rekeyed")
            elif Watched.armed and records and records[0].value:
                for prefix, moment in ((b"head", "head"), (b"part", "parts")):
                    if ".state." in records[0].topic and records[0].key.startswith(prefix):
                        reached(moment)

        def send_offsets(self, *arguments):
            self._writer.send_offsets(*arguments)
            if Watched.armed:
                reached("offset")

    def troubled_member(settings, *arguments):
        member = choose(settings).member(settings, *arguments)
        poll, polls = member.poll, itertools.count(1)

        def troubled_poll(timeout):
            if (fetched := poll(timeout)) and next(polls) % faults["failed_polls"] == 0:
                raise Retriable("a planted failure")
            return fetched

        def stuck_poll(timeout):
            log.info("fault: stuck")
            threading.Event().wait()

        if "failed_polls" in faults:
            member.poll = troubled_poll
        if "stuck" in faults:
            member.poll = stuck_poll
        return member

    def logged_restore(*arguments):
        log.info("fault: restore began")
        return restore.restore(*arguments)

    if "large_state" in faults:
        assignment._LARGE_STATE_BYTES, assignment.restore = 0, logged_restore
    if "ignored_stored_settings" in faults:
        restore.with_scoring_settings = lambda *_: None
    refit.fit_model = troubled_fit
    clients.choose = lambda s: replace(choose(s), member=troubled_member, writer=Watched)


if __name__ == "__main__":
    install(json.loads(sys.argv[1]))
    main(sys.argv[2:])
