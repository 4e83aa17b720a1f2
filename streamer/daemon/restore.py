"""Taking over a partition: fence the last owner, read its state, decide where to go on."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from streamer.daemon.commit import Committer
from streamer.daemon.context import Context
from streamer.daemon.scorer import Scorer
from streamer.errors import StreamerError
from streamer.kafka import topics
from streamer.kafka.client import FETCH_WAIT, REQUEST_TIMEOUT, Interrupted, Member, Reader
from streamer.records import Feature
from streamer.settings import Settings
from streamer.state import BadState, Checkpoint, Head, Record, Store

log = structlog.get_logger()


class Restored(NamedTuple):
    scorer: Scorer
    committer: Committer
    head: Head
    committed: int
    """Input from `head.offset` up to here has been published already."""


class _Input(NamedTuple):
    first: int
    end: int
    committed: int | None


def restore(context: Context, member: Member, number: int, unwanted: threading.Event) -> Restored:
    settings, kafka = context.settings, context.settings.kafka
    partitions = context.partitions if number < context.partitions else topics.prepare(kafka)
    with ExitStack() as on_failure, closing(context.client.reader(kafka, FETCH_WAIT)) as reader:
        # The writer comes first. It ends the last owner's transaction, so that what is read next
        # is final, and nobody waits for that transaction to time out.
        _stop_if(unwanted)
        with _advising("brokers without transactions need kafka.guarantee=at_least_once"):
            writer = on_failure.enter_context(closing(context.client.writer(kafka, number, member)))
        store = Store(_records(reader, kafka.state_topic, number, unwanted))
        # Read second, or a replica frozen here would find its successor's state past the offset.
        with _advising("a transaction may hang: see kafka-transactions.sh find-hanging"):
            committed = reader.committed(kafka.topic, number)
        committer = Committer(writer, store, kafka.state_topic, number)
        source = _Input(*reader.bounds(kafka.topic, number), committed)
        blank = Head(
            group=kafka.group,
            topic=kafka.topic,
            partition=number,
            partitions=partitions,
            key=settings.input.key,
            topic_id="",
            feedback_topic_id="",
            commands_offset=0,
            version="",
            settings="",
            offset=_start(settings, source),
            feedback_offset=0,
        )
        if resumed := _resume(context, store, blank, source):
            scorer, head = resumed
            if head.feedback_offset > reader.bounds(kafka.feedback_topic, 0)[1]:
                head = replace(head, feedback_offset=0)  # the topic has been made anew
            restored = Restored(scorer, committer, head, max(head.offset, committed or 0))
        else:
            # With a head from the start, parts without one are damage, not a first try.
            context.metrics.committed((), committer.commit([], blank.offset, Checkpoint(blank, {})))
            restored = Restored(Scorer(context, number, None, {}), committer, blank, blank.offset)
        on_failure.pop_all()
        return restored


@contextmanager
def _advising(advice: str) -> Iterator[None]:
    try:
        yield
    except Interrupted as error:
        raise Interrupted(f"{error} (if this lasts, {advice})") from error


def _records(
    reader: Reader, topic: str, number: int, unwanted: threading.Event
) -> Iterator[Record]:
    position, end = reader.bounds(topic, number)
    reader.seek(topic, number, position)
    moved_at = time.monotonic()
    while position < end:
        _stop_if(unwanted)
        messages, reached = reader.poll(0.05)
        for key, value in zip(messages.keys, messages.values, strict=True):
            yield key or b"", value
        if reached > position:
            position, moved_at = reached, time.monotonic()
        elif time.monotonic() - moved_at > REQUEST_TIMEOUT:
            raise Interrupted(f"reading {topic} has stalled at offset {position} of {end}")


def _stop_if(unwanted: threading.Event) -> None:
    if unwanted.is_set():
        raise Interrupted("the partition has moved on")


def _start(settings: Settings, source: _Input) -> int:
    if source.committed is not None and source.committed <= source.end:
        return max(source.committed, source.first)
    return source.first if settings.kafka.start == "earliest" else source.end


def _resume(
    context: Context, store: Store, blank: Head, source: _Input
) -> tuple[Scorer, Head] | None:
    """The stored state, or None if there is none or it is to be discarded."""
    settings = context.settings
    try:
        if (stored := store.read()) is None:
            return None
        head, parts = stored.head, stored.parts
        try:
            scorer = Scorer(context, blank.partition, stored.features, parts)
        except (ValueError, KeyError, TypeError) as error:
            raise BadState(f"this version cannot load it ({error!r})") from error
        _check(context, head, blank, source, scorer.decoder.features if parts else None)
        if stored.format == 1:
            store.replace(parts)
    except BadState as error:
        if settings.daemon.on_bad_state == "stop":
            raise StreamerError(
                f"cannot use the state in {settings.kafka.state_topic}, partition "
                f"{blank.partition}: {error}. Nothing was changed; to delete that state and warm "
                "up again, run once with --set daemon.on_bad_state=discard"
            ) from error
        log.warning("state discarded", partition=blank.partition, because=str(error))
        store.replace({})
        return None
    if head.partitions < blank.partitions:
        log.warning(
            "the input has gained partitions; a key that has moved warms up again",
            partition=blank.partition,
        )
    offset = _past_lost_input(settings, head, source, bool(parts))
    return scorer, replace(head, offset=offset, partitions=blank.partitions)


def _check(
    context: Context, head: Head, blank: Head, source: _Input, features: tuple[Feature, ...] | None
) -> None:
    if (head.group, head.topic, head.partition) != (blank.group, blank.topic, blank.partition):
        raise BadState(
            f"it belongs to group {head.group!r} on partition {head.partition} of {head.topic!r}, "
            "so check kafka.state_topic"
        )
    if features:
        if head.key != blank.key:
            raise BadState(f"it was learned with input.key {[*head.key]}, not {[*blank.key]}")
        if context.features and context.features != features:
            raise BadState("its features are not those of detector.history and detector.faults")
    reached = max(head.offset, source.committed or 0)
    if reached > source.end:
        raise BadState(
            f"it has reached offset {reached} but the input ends at {source.end}, "
            "as if the topic had been made anew"
        )
    if source.committed is not None and source.committed < head.offset:
        raise BadState(
            f"it has seen the input up to offset {head.offset}, "
            f"but the group has been moved back to {source.committed}"
        )


def _past_lost_input(settings: Settings, head: Head, source: _Input, learned: bool) -> int:
    # Before there are features, nothing has been learned that a gap could make inconsistent.
    needed = head.offset if learned else max(head.offset, source.committed or 0)
    if needed < source.first:
        if settings.daemon.on_lost_input == "stop":
            raise StreamerError(
                f"offsets {needed} to {source.first - 1} of {head.topic}, partition "
                f"{head.partition}, were deleted before the stored state had seen them; to keep "
                "the models and go on without those records, set daemon.on_lost_input=skip"
            )
        log.warning(
            "deleted input skipped", partition=head.partition, first=needed, last=source.first - 1
        )
    return max(head.offset, source.first)
