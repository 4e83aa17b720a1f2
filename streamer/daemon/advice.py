"""Warnings about input that is read without error, but is mostly not scored or is split badly."""

import collections
import time

import numpy as np
import structlog

from streamer.daemon.watch import TopicWatch
from streamer.decode import Decoded
from streamer.engine import Output
from streamer.export import Label, Metrics, Statuses
from streamer.pipeline import Result
from streamer.records import Batch, Messages
from streamer.settings import Settings

log = structlog.get_logger()

_REPEAT_AFTER = 600.0
"""Seconds before the same warning is given again."""
_WARMUPS_PER_TALLY = 4
"""One stream's warm-up is then well under half of the records that are judged together."""
_SAMPLED_ROWS = 256
_REMEMBERED_KEYS = 4096
_REMEDIES = {
    "warming_up": "each key needs detector.warmup records: lower it, or choose a coarser --key",
    "dead_letter": "the dead letters' headers give the reasons",
    "filtered": "check input.filter",
}


class Advice:
    def __init__(self, settings: Settings, watch: TopicWatch, metrics: Metrics) -> None:
        self._settings, self._watch, self._metrics = settings, watch, metrics
        self._logged_at: dict[str, float] = {}
        self._tallies: dict[Label, collections.Counter[str]] = {}
        self._first_seen: dict[str, tuple[Label, bytes | None]] = {}
        self._split: set[str] = set()
        self._sampled: set[Label] = set()
        self._sees_several = True

    def observe(self, partition: Label, messages: Messages | None, result: Result) -> None:
        """`messages` is None for what a stage has let go by the clock."""
        decoded, outputs = result.decoded, [scored.output for scored in result.scored]
        for notice in result.notices:
            (log.warning if notice.warning else log.info)(notice.message, partition=partition)
        for rejected in {one.reason: one for one in reversed(decoded.rejected)}.values():
            self._warn(
                "message sent to the dead-letter topic",
                rejected.reason,
                partition=partition,
                offset=rejected.offset,
                reason=rejected.reason,
                detail=rejected.detail,
            )
        by_choice = self._settings.detector.peers == "always"
        if any(output.shared for output in outputs) and not by_choice:
            message = "more keys than keys.limit: the others share one model"
            self._warn(message, partition=partition, limit=self._settings.keys.limit)
        self._tally(partition, decoded, outputs)
        settings, several = self._settings, self._watch.view.partitions > 1
        keyed = settings.input.key and several and not settings.kafka.rekey
        if keyed and messages and decoded.batch and partition not in self._sampled:
            self._sampled.add(partition)
            self._sample_keys(partition, messages, decoded.batch)

    def review(self, statuses: Statuses) -> None:
        """Call now and then. Between two calls, one batch of each partition is sampled."""
        self._sampled.clear()
        self._sees_several = len(statuses) > 1
        self._metrics.split_keys.set(len(self._split))
        if self._split:
            self._warn(
                "the input is not partitioned by --key, so a key's records are split among "
                "several models: have the producer send that field as the message key, or "
                "set kafka.rekey=true",
                key=self._settings.input.key,
                example=min(self._split),
            )

    def _tally(self, partition: Label, decoded: Decoded, outputs: list[Output]) -> None:
        tally = self._tallies.setdefault(partition, collections.Counter())
        tally.update(dead_letter=len(decoded.rejected), filtered=decoded.filtered)
        for output in outputs:
            unscored = int(np.isnan(output.scores).sum())
            tally.update(warming_up=unscored - output.muted, scored=len(output.scores) - unscored)
        # A filter is meant to drop most of a mixed topic, but not all of it.
        wanted = tally.total() - tally["filtered"]
        judged = wanted or tally["filtered"]
        if judged < _WARMUPS_PER_TALLY * self._settings.detector.warmup:
            return
        if tally["scored"] < judged / 2:
            cause = (
                max(("warming_up", "dead_letter"), key=tally.__getitem__) if wanted else "filtered"
            )
            self._warn(
                f"most records are not scored: {_REMEDIES[cause]}", partition=partition, **+tally
            )
        tally.clear()

    def _sample_keys(self, partition: Label, messages: Messages, batch: Batch) -> None:
        """A key is split if it turns up in two partitions. A replica that has only one goes by
        the message key, which must be there and always the same."""
        rows = np.flatnonzero(batch.offsets >= messages.offsets[0])[:_SAMPLED_ROWS]
        places = messages.offsets.searchsorted(batch.offsets[rows])
        for index, place in zip(batch.key_index[rows].tolist(), places.tolist(), strict=True):
            key, message_key = batch.keys[index], messages.keys[place]
            message_key = message_key and message_key[:256]
            if key not in self._first_seen and len(self._first_seen) >= _REMEMBERED_KEYS:
                continue
            first_partition, usual_key = self._first_seen.setdefault(key, (partition, message_key))
            key_varies = message_key is None or message_key != usual_key
            if first_partition != partition or (key_varies and not self._sees_several):
                self._split.add(key)

    def _warn(self, message: str, kind: str = "", /, **fields: object) -> None:
        now = time.monotonic()
        if now >= self._logged_at.get(message + kind, -_REPEAT_AFTER) + _REPEAT_AFTER:
            self._logged_at[message + kind] = now
            log.warning(message, **fields)
