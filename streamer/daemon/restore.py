"""Taking over a partition: fence the last owner, read its state, decide where to go on."""

import queue
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from streamer.daemon.commit import Lease
from streamer.daemon.recovery import open_incidents, scoring_settings, with_scoring_settings
from streamer.daemon.scorer import Scorer
from streamer.daemon.shared import Shared
from streamer.daemon.watch import View
from streamer.errors import StreamerError
from streamer.events import Event, KafkaSource
from streamer.kafka.batches import memory_size
from streamer.kafka.client import REQUEST_TIMEOUT, Place, Position, Retriable
from streamer.kafka.python_client import Reader
from streamer.records import Messages
from streamer.settings import Settings
from streamer.settings.kafka import KafkaSettings
from streamer.state import BadState, Head, Record, Store, Stored
from streamer.state.envelope import FORMAT
from streamer.state.migrations import upgraded

log = structlog.get_logger()

VERSION = version("fend-streamer")
_FETCH_WAIT = 0.01
"""Seconds. A fetch that finds nothing holds up the reader's next partition for this long."""
_CLOCK_SKEW_MS = 600_000
"""How far a replica's clock may be behind that of the one that wrote a checkpoint."""
_HANGING = "if this lasts, a transaction may hang: see kafka-transactions.sh find-hanging"


class Restored(NamedTuple):
    scorer: Scorer
    store: Store
    state_topic_id: str
    head: Head
    """As the next checkpoint will have it, with the offset from which to read."""
    committed: int
    """Input from `head.offset` up to here has been published already."""
    stored: Head | None = None
    """As it was found. None if the partition begins with no state."""
    parts: dict[str, bytes] | None = None
    """The stored parts, if `scorer` has the stored settings and serves only for re-reading."""


class Offsets(NamedTuple):
    """Of one input partition."""

    first: int
    end: int
    committed: int | None


class Readers:
    """Lends a reader to each restore, so that many partitions need few connections."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._idle: queue.SimpleQueue[Reader] = queue.SimpleQueue()

    def __bool__(self) -> bool:
        return not self._idle.empty()

    @contextmanager
    def lend(self) -> Iterator[Reader]:
        reader = self._take() or Reader(self._settings, _FETCH_WAIT)
        try:
            yield reader
        except BaseException:
            reader.close()
            raise
        self._idle.put(reader)

    def close_idle(self) -> None:
        while reader := self._take():
            reader.close()

    def _take(self) -> Reader | None:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return None


def restore(shared: Shared, readers: Readers, lease: Lease) -> Restored:
    settings, kafka, place = shared.settings, shared.settings.kafka, lease.place
    state = Place(kafka.state_topic_of(place.topic), place.partition)
    view = shared.watch.fresh(1.0)
    topic, state_topic = view.require(place.topic), view.require(state.topic)
    if place.partition >= state_topic.partitions:
        raise Retriable(view.too_small.get(state.topic, f"{state.topic} is being widened"))
    with readers.lend() as reader:
        _stop_if_ended(lease)
        if kafka.guarantee == "exactly_once":
            reader.fence(place)
        # Once no open transaction holds an offset, the last owner can commit nothing more.
        committed = committed_position(reader, place)
        store, head_time = read_store(reader, state, lease)
        if committed_position(reader, place) != committed:
            raise Retriable("another replica is committing for this partition")
        source = offsets(reader, place, committed, topic.id)
        saved = shared.models.offset_in(topic.id, place.partition) if shared.models else None
        blank = blank_head(settings, view, place, start_offset(kafka, source, saved))
        if not (restored := _resume(shared, store, blank, source, state_topic.id)):
            if place.partition == 0 and head_time is None:  # No head: this is its first start.
                store.adopt(_open_before_rekeying(reader, kafka, view, lease))
            scorer = Scorer(shared, settings, place, {})
            return Restored(scorer, store, state_topic.id, blank, blank.offset)
        head, stored = restored.head, restored.stored
        if stored and not stored.version:
            store.adopt(open_incidents(restored.scorer.streams()).values())
            if restored.committed > stored.offset:
                store.adopt(_published_since(reader, kafka, view, lease, head_time or 0))
        feedback = Place(kafka.feedback_topic, 0)
        if head.feedback_offset and head.feedback_offset > reader.bounds(feedback)[1]:
            head = replace(head, feedback_offset=0)  # It has been made anew.
        return restored._replace(head=head)


def committed_position(reader: Reader, place: Place) -> Position | None:
    try:
        return reader.committed(place)
    except Retriable as error:
        raise Retriable(f"no offset for {place.topic}: {error} ({_HANGING})") from error


def offsets(reader: Reader, place: Place, committed: Position | None, topic_id: str) -> Offsets:
    """An offset that was committed in an earlier topic of the same name counts as none."""
    valid = committed and not _differ(committed.topic_id, topic_id)
    return Offsets(*reader.bounds(place), committed.offset if committed and valid else None)


def start_offset(settings: KafkaSettings, source: Offsets, saved: int | None = None) -> int:
    """Where a partition with no state begins. `saved` is where its saved models have stopped."""
    for offset in (source.committed, saved):
        if offset is not None and offset <= source.end:
            return max(offset, source.first)
    return source.first if settings.start == "earliest" else source.end


def blank_head(settings: Settings, view: View, place: Place, offset: int) -> Head:
    topic = view.require(place.topic)
    return Head(
        group=settings.kafka.group,
        topic=place.topic,
        topic_id=topic.id,
        partition=place.partition,
        partitions=topic.partitions,
        key=settings.input.key,
        offset=offset,
        feedback_topic_id=view.id(settings.kafka.feedback_topic) or "",
        feedback_offset=0,
        version=VERSION,
        settings=scoring_settings(settings),
    )


def read_store(
    reader: Reader, place: Place, lease: Lease | None = None
) -> tuple[Store, int | None]:
    """A partition of a state topic, and when its last head was written, in ms."""
    head_time = None

    def records() -> Iterator[Record]:
        nonlocal head_time
        for messages in read_to_end(reader, place, lease):
            if lease:
                lease.restored_bytes += memory_size(messages)
            stamps = messages.timestamps.tolist()
            for key, value, stamp in zip(messages.keys, messages.values, stamps, strict=True):
                if value and key and key.startswith(b"head"):
                    head_time = stamp
                yield key or b"", value

    return Store(records()), head_time


def read_to_end(
    reader: Reader, place: Place, lease: Lease | None, start: int = 0
) -> Iterator[Messages]:
    """It waits for a transaction that is open there, or whose marker is still on its way."""
    first, end = reader.bounds(place)
    position, moved_at = max(first, start), time.monotonic()
    if position < end:
        reader.follow({place: position})
    while position < end:
        _stop_if_ended(lease)
        yield reader.read(place, _FETCH_WAIT)
        if (reached := reader.position(place)) > position:
            position, moved_at = reached, time.monotonic()
        elif time.monotonic() - moved_at > REQUEST_TIMEOUT / 3:
            raise Retriable(f"{place.topic} stalls at offset {position} of {end} ({_HANGING})")


def _open_before_rekeying(
    reader: Reader, settings: KafkaSettings, view: View, lease: Lease
) -> Iterator[Event]:
    """The incidents that the input's own partitions had open when `kafka.rekey` was set."""
    for place in view.sources:
        state = Place(settings.state_topic_before_rekey(place.topic), place.partition)
        if state.topic in view.found and state.partition < view.found[state.topic].partitions:
            if settings.guarantee == "exactly_once":
                reader.fence(place)
            yield from read_store(reader, state, lease)[0].open_incidents.values()


def _published_since(
    reader: Reader, settings: KafkaSettings, view: View, lease: Lease, time_ms: int
) -> list[Event]:
    """The partition's events since a checkpoint of format 1, which keeps no record of them."""
    topic = settings.alerts_topic
    events: list[Event] = []
    try:
        for number in range(view.require(topic).partitions):
            place = Place(topic, number)
            start = reader.offset_at(place, max(0, time_ms - _CLOCK_SKEW_MS))
            for messages in () if start is None else read_to_end(reader, place, lease, start):
                events += filter(None, (_event_of(lease.place, value) for value in messages.values))
    except StreamerError as error:
        log.warning(
            "cannot tell what the crashed daemon published: an incident may stay unresolved",
            because=f"{error}; it needs Read on topic {topic!r}",
        )
        reader.follow({})
        return []
    return events


def _event_of(place: Place, message: bytes | None) -> Event | None:
    try:
        event = msgspec.json.decode(message or b"", type=_KafkaEvent)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    ours = (event.source.topic, event.source.partition) == place
    return Event(**msgspec.structs.asdict(event)) if ours else None


class _KafkaEvent(Event, frozen=True, kw_only=True):
    """An event with a single kind of source, so that it can be decoded."""

    source: KafkaSource
    example: KafkaSource | None = None


def _stop_if_ended(lease: Lease | None) -> None:
    if lease and lease.ended:
        raise Retriable("the partition has moved on")


def _differ(one_id: str, other_id: str) -> bool:
    """An empty id is not known."""
    return bool(one_id and other_id) and one_id != other_id


def _resume(
    shared: Shared, store: Store, blank: Head, source: Offsets, state_topic_id: str
) -> Restored | None:
    """None if there is no stored state, or it is to be discarded."""
    settings, place = shared.settings, Place(blank.topic, blank.partition)
    try:
        if (stored := store.read()) is None:
            return None
        head = continued_head(settings, stored, blank, source)
        committed = max(head.offset, source.committed or 0)
        earlier = None
        if committed > head.offset and stored.head.settings not in ("", blank.settings):
            earlier = with_scoring_settings(settings, stored.head.settings)
        with loading():
            parts = current_parts(stored, settings)
            scorer = Scorer(shared, earlier or settings, place, parts, stored.features)
    except BadState as error:
        refuse_or_discard(settings, place, error)
        store.replace({})
        return None
    if stored.format < FORMAT:
        store.replace(parts)
    kept = parts if earlier else None
    return Restored(scorer, store, state_topic_id, head, committed, stored.head, kept)


def current_parts(stored: Stored, settings: Settings) -> dict[str, bytes]:
    origin, zone = KafkaSource(stored.head.topic, stored.head.partition, 0), settings.input.timezone
    return upgraded(stored.parts, stored.format, stored.features or (), origin, zone)


@contextmanager
def loading() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise BadState(f"this version cannot load it ({error!r})") from error


def refuse_or_discard(settings: Settings, place: Place, error: BadState) -> None:
    """Raises unless the user has asked for unusable state to be discarded."""
    if settings.daemon.on_bad_state == "stop":
        raise StreamerError(
            f"cannot use the state in {settings.kafka.state_topic_of(place.topic)}, partition "
            f"{place.partition}: {error}. Nothing was changed; to delete that state and warm "
            "up again, run once with --set daemon.on_bad_state=discard"
        ) from error
    log.warning("state discarded", topic=place.topic, partition=place.partition, because=str(error))


def continued_head(settings: Settings, stored: Stored, blank: Head, source: Offsets) -> Head:
    """`blank` with the offsets at which the stored state goes on. Raises if it cannot."""
    head = stored.head
    if (head.group, head.topic, head.partition) != (blank.group, blank.topic, blank.partition):
        raise BadState(
            f"it belongs to group {head.group!r} on partition {head.partition} of {head.topic!r}, "
            "so check kafka.state_topic"
        )
    # A preset may gain key fields for new kinds of records. Those without them keep their keys.
    extended = settings.preset and len(head.key) > 1 and blank.key[: len(head.key)] == head.key
    if stored.parts and head.key != blank.key and not extended:
        raise BadState(f"it was learned with input.key {[*head.key]}, not {[*blank.key]}")
    where = {"topic": head.topic, "partition": head.partition}
    made_anew = _differ(head.topic_id, blank.topic_id)
    skips_repeats = made_anew or head.skips_repeats
    blank = replace(blank, recent_times=head.recent_times, skips_repeats=skips_repeats)
    if made_anew:
        offset = max(source.first, min(source.committed or 0, source.end))
        log.warning("the input topic has been made anew; the models go on", **where, offset=offset)
    else:
        offset = _continued_offset(settings, stored, source)
    if head.partitions < blank.partitions:
        blank = replace(blank, partitions=head.partitions)  # until the keys that left are known
        then = "starts from detector.models" if settings.detector.models else "warms up again"
        log.warning(f"the input has gained partitions; a key that has moved {then}", **where)
    if _differ(head.feedback_topic_id, blank.feedback_topic_id):
        return replace(blank, offset=offset)
    return replace(blank, offset=offset, feedback_offset=head.feedback_offset)


def _continued_offset(settings: Settings, stored: Stored, source: Offsets) -> int:
    head = stored.head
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
    # With no parts, nothing has been learned that a gap could make inconsistent.
    needed = head.offset if stored.parts else reached
    refuse_or_skip(settings, Place(head.topic, head.partition), needed, source.first)
    return max(head.offset, source.first)


def refuse_or_skip(settings: Settings, place: Place, needed: int, first: int) -> None:
    """Raises if the offset `needed` has been deleted, unless the user has asked to go on."""
    if needed >= first:
        return
    if settings.daemon.on_lost_input == "stop":
        raise StreamerError(
            f"offsets {needed} to {first - 1} of {place.topic}, partition "
            f"{place.partition}, were deleted before the stored state had seen them; to keep "
            "the models and go on without those records, set daemon.on_lost_input=skip"
        )
    log.warning("deleted input skipped", **place._asdict(), first=needed, last=first - 1)
