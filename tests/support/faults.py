"""`streamer`, with trouble at exact moments: python -m tests.support.faults JSON run ...

slow_refit    [n, seconds]  the nth refit takes that much longer
failed_refits n             every refit from the nth on raises
failed_polls  n             every nth poll that has fetched messages raises instead
kill, freeze  moment        SIGKILL or SIGSTOP to itself, the first time that it gets there

A moment is "refit", or a step of the commit that has just been acknowledged: "events", "offset",
"parts" or "head". Those of the commit count only from the first one with events on.
"""

import itertools
import json
import os
import signal
import sys
import time
from dataclasses import replace

import structlog

from streamer.cli import main
from streamer.daemon.commit import Committer
from streamer.engine import refit
from streamer.kafka import clients
from streamer.kafka.client import Interrupted

log = structlog.get_logger()


def install(faults):
    fit_model, commit, refits = refit.fit_model, Committer.commit, itertools.count(1)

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

        def __init__(self, writer):
            self.begin, self.end, self._writer = writer.begin, writer.end, writer

        def send(self, records):
            self._writer.send(records)
            if records and records[0].value:
                if records[0].topic.endswith("alerts"):
                    Watched.armed = True
                    reached("events")
                elif Watched.armed and ".state." in records[0].topic:
                    reached("head" if records[0].key.startswith(b"head") else "parts")

        def send_offset(self, offset):
            self._writer.send_offset(offset)
            if Watched.armed:
                reached("offset")

    def watched_commit(self, *arguments):
        watched = Committer(Watched(self.writer), self.store, self.state_topic, self.partition)
        return commit(watched, *arguments)

    def troubled_member(settings, listener):
        member = choose(settings).member(settings, listener)
        poll, polls = member.poll, itertools.count(1)

        def troubled_poll(timeout):
            if (fetched := poll(timeout)) and next(polls) % faults["failed_polls"] == 0:
                raise Interrupted("a planted failure")
            return fetched

        member.poll = troubled_poll
        return member

    refit.fit_model, Committer.commit = troubled_fit, watched_commit
    if "failed_polls" in faults:
        choose = clients.choose
        clients.choose = lambda settings: replace(choose(settings), member=troubled_member)


if __name__ == "__main__":
    install(json.loads(sys.argv[1]))
    main(sys.argv[2:])
