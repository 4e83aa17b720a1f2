"""A dry run: what `streamer run` would meet, and what it would make of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import click
import numpy as np

from streamer.daemon import restore
from streamer.daemon.outbox import with_true_reason
from streamer.daemon.scorer import new_pipeline
from streamer.daemon.watch import View
from streamer.decode import Decoder, Notice, Rejected, load_priors
from streamer.decode.locate import partition_of
from streamer.decode.names import listing
from streamer.errors import StreamerError
from streamer.export.status import Label
from streamer.kafka import admin, plain, topics
from streamer.kafka.access import verify_access
from streamer.kafka.client import Place
from streamer.kafka.python_client import Reader
from streamer.logs import printable
from streamer.records import Batch, Feature, Messages, Priors
from streamer.settings import Settings
from streamer.stages import all_vectors
from streamer.state import BadState
from streamer.state.saved import SavedModels
from streamer.wording import count

_MOST_FEATURES_SHOWN = 64
_LABEL_WIDTH = 10
_LEAST_SIBLINGS = 3
"""Other keys of its fleet that a key needs in its partition, to be judged beside them."""
_LIKELY_CAUSES = {
    "filtered": "input.filter",
    "no_key": "--key",
    "bad_time": "--time and input.time_format",
    "no_values": "input.features and --ignore",
    "unknown_schema": "input.registry and input.format, or for Sparkplug that births are sent",
}
"""The settings to blame, by what became of the records."""


@dataclass
class Findings:
    """What the decoder made of a sample of each partition."""

    partitions: int
    """Of the topic that is scored."""
    filtered: int = 0
    rejected: list[tuple[Label, Rejected]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    features: dict[Label, Sequence[Feature]] = field(default_factory=dict)
    records: Counter[tuple[Label, str]] = field(default_factory=Counter)
    """By partition and key."""
    fleets: dict[str, dict[str, None]] = field(default_factory=dict)
    """The fleets that each key has had. Without `input.fleet`, that is the one fleet ""."""
    key_features: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def partitions_by_key(self) -> dict[str, list[Label]]:
        by_key = defaultdict(list)
        for partition, key in self.records:
            by_key[key].append(partition)
        return by_key


def check(settings: Settings, sample: int) -> None:
    kafka = settings.kafka
    features, priors = load_priors(settings, vectors=all_vectors)
    SavedModels.open(settings.detector.models, settings.input.key)
    _say("Settings", ["valid"])
    found = topics.survey(kafka)
    verify_access(kafka, found)
    login = f" as {kafka.security.username}" if kafka.security.username else ""
    _say("Kafka", [f"reached {kafka.brokers} ({kafka.security.protocol}{login})"])
    _say(
        "Topics",
        [
            *(f"{name}: the input, {count(n, 'partition')}" for name, n in found.inputs.items()),
            *(f"{topic.name}: exists" for topic in found.present),
            *(f"{topic.name}: would be created" for topic in found.missing),
        ],
    )
    if kafka.guarantee == "exactly_once":
        _say("Commits", ["a transaction works"])
    _say("State", _state(settings, found, priors))
    messages = plain.sample(kafka, found.inputs, sample)
    if not messages:
        _say("Sample", ["the topic is empty, so there is nothing to try the input settings on"])
        return
    findings = _decode(settings, features, messages, sum(found.scored.values()))
    if misread := [notice.message for notice in findings.notices if notice.kind == "misread"]:
        raise StreamerError(misread[0])
    if kafka.rekey:  # Each partition of the internal topic will see the fields of all.
        found_anywhere = {one: None for some in findings.features.values() for one in some}
        findings.features = {0: list(found_anywhere)} if found_anywhere else {}
    _say("Sample", [_outcomes(findings, sum(map(len, messages.values())))])
    _say("Rejected", _rejections(findings))
    _say("Features", _features(findings))
    notices = dict.fromkeys(findings.notices)
    _say("", [notice.message for notice in notices if notice.kind == "left_out"])
    _say("Warnings", [notice.message for notice in notices if notice.warning])
    _say("Streams", _streams(settings, findings))
    _say("Fleets", _fleets(settings, findings))
    if problem := _problem(settings, findings):
        raise StreamerError(problem)


def _state(settings: Settings, survey: topics.Survey, priors: Priors) -> list[str]:
    """Load each partition's state as the daemon would, and raise where it would stop."""
    kafka = settings.kafka
    names = [*survey.scored, *(topic.name for topic in survey.present)]
    view = View(found=admin.ask(kafka, lambda client: topics.describe(client, names)))
    outcomes: Counter[str] = Counter()
    with plain.reading(kafka) as reader:
        for topic in survey.scored:
            if state := view.found.get(kafka.state_topic_of(topic)):
                for number in range(min(state.partitions, view.require(topic).partitions)):
                    outcomes[_load(settings, view, reader, Place(topic, number), priors)] += 1
    del outcomes[""]
    told = [f"{count(number, 'partition')}: {outcome}" for outcome, number in outcomes.items()]
    then = "starts from detector.models" if settings.detector.models else "warms up"
    return told or [f"none is stored, so every stream {then}"]


def _load(settings: Settings, view: View, reader: Reader, place: Place, priors: Priors) -> str:
    """The offset is read second, since a running daemon may commit meanwhile."""
    state = Place(settings.kafka.state_topic_of(place.topic), place.partition)
    try:
        if not (stored := restore.read_store(reader, state)[0].read()):
            return ""
        committed = restore.committed_position(reader, place)
        source = restore.offsets(reader, place, committed, view.require(place.topic).id)
        restore.continued_head(
            settings, stored, restore.blank_head(settings, view, place, 0), source
        )
        with restore.loading():
            _, pipeline = new_pipeline(settings, place, stored.features, priors)
            pipeline.load(restore.current_parts(stored, settings))
    except BadState as error:
        restore.refuse_or_discard(settings, place, error)
        return "would be discarded"
    return f"format {stored.format}, usable"


def _decode(
    settings: Settings,
    features: Sequence[Feature] | None,
    sample: Mapping[Place, Messages],
    partitions: int,
) -> Findings:
    findings, births = Findings(partitions), _births(settings, sample)
    for place, messages in sample.items():
        partition = (
            f"{place.topic}:{place.partition}" if settings.kafka.several else place.partition
        )
        decoder = Decoder(settings, features, topic=place.topic)
        if births:
            decoder.load(births)
        parts = [decoder.decode(messages), decoder.flush()]
        vectors = all_vectors(settings, parts)
        for one in vectors:
            _note_keys(findings, one)
        if settings.input.staged:
            made = {one: None for batch in vectors for one in batch.features}
            findings.features[partition] = sorted(made, key=lambda feature: feature.name)
        elif decoder.features:
            findings.features[partition] = decoder.features
        for decoded in parts:
            findings.filtered += decoded.filtered
            findings.rejected += ((partition, with_true_reason(one)) for one in decoded.rejected)
            findings.notices += decoded.notices
            if batch := decoded.batch:
                for index, number in zip(*np.unique_counts(batch.key_index), strict=True):
                    findings.records[partition, batch.keys[index]] += int(number)
    return findings


def _births(settings: Settings, sample: Mapping[Place, Messages]) -> bytes | None:
    """A decoder's state after all Sparkplug births, which `kafka.rekey` would bring to the data."""
    if not (settings.input.format == "sparkplug" and settings.kafka.rekey):
        return None
    sent = [pair for one in sample.values() for pair in zip(one.values, one.keys, strict=True)]
    decoder, zero = Decoder(settings), np.zeros(1, np.int64)
    for kind in (b"/NBIRTH/", b"/DBIRTH/"):
        for value, key in sent:
            if key and kind in key:
                decoder.decode(Messages([value], [key], zero, zero))
    return decoder.dump()


def _note_keys(findings: Findings, batch: Batch) -> None:
    has = np.zeros((len(batch.keys), len(batch.features)), bool)
    np.logical_or.at(has, batch.key_index, ~np.isnan(batch.values))
    for place, key in enumerate(batch.keys):
        findings.fleets.setdefault(key, {})[batch.fleets[place] if batch.fleets else ""] = None
        findings.key_features[key].update(f.name for f in compress(batch.features, has[place]))


def _outcomes(findings: Findings, messages: int) -> str:
    return (
        f"{count(messages, 'message')}: {count(findings.records.total(), 'usable record')}, "
        f"{findings.filtered:,} filtered out, {len(findings.rejected):,} rejected"
    )


def _rejections(findings: Findings) -> Iterator[str]:
    for reason, number in Counter(one.reason for _, one in findings.rejected).most_common():
        partition, first = next(pair for pair in findings.rejected if pair[1].reason == reason)
        place = f"partition {partition}, offset {first.offset}"
        yield f"{number:,} as {reason}, first at {place}: {first.detail}"


def _features(findings: Findings) -> Iterator[str]:
    choices: dict[str, list[Label]] = defaultdict(list)
    for partition, features in findings.features.items():
        names = [_describe(feature) for feature in features[:_MOST_FEATURES_SHOWN]]
        more = ", ..." if len(features) > len(names) else ""
        choices[f"{len(features):,}: {', '.join(names)}{more}"].append(partition)
    for choice, partitions in choices.items():
        yield choice if len(choices) == 1 else f"in partitions {partitions}, {choice}"
    if len(choices) > 1:
        yield "the partitions choose differently; input.features makes them agree"


def _describe(feature: Feature) -> str:
    how = [feature.kind] * (feature.kind != "number") + ["log"] * feature.log
    return f"{feature.name} ({', '.join(how)})" if how else feature.name


def _streams(settings: Settings, findings: Findings) -> Iterator[str]:
    if not findings.records:
        return
    warmup, by_key = settings.detector.warmup, findings.partitions_by_key()
    partitions = Counter(partition for partition, _ in findings.records)
    unit = "vectors" if settings.input.staged else "records"
    if not settings.input.key:
        yield f"one for each partition, scored after its first {warmup:,} {unit}"
        return
    typical = int(np.median(list(findings.records.values())))
    yield f"{count(len(by_key), 'key')}, each scored after its first {warmup:,} {unit}"
    if typical < warmup and not settings.input.staged:
        needed = warmup * max(partitions.values())
        yield (
            f"the median key has {count(typical, 'record')} in the sample: a partition needs "
            f"about {needed:,} or more before most are scored"
        )
    if max(partitions.values()) > settings.keys.limit:
        yield f"keys past keys.limit ({settings.keys.limit:,} a partition) would share one model"
    if settings.kafka.rekey:
        yield f"kafka.rekey brings each key's records together in {settings.kafka.rekey_topic}"
    elif all(len(where) == 1 for where in by_key.values()):
        yield "the key follows the partitioning: each was in one partition"


def _fleets(settings: Settings, findings: Findings) -> Iterator[str]:
    """Siblings are keys of one fleet and one partition that have the same features."""
    given, kafka, by_key = settings.input, settings.kafka, findings.partitions_by_key()
    if given.fleet:
        named = {fleet for fleets in findings.fleets.values() for fleet in fleets} - {""}
        yield f"{count(len(named), 'fleet')} by input.fleet"
        if moving := [key for key, fleets in findings.fleets.items() if len(fleets) > 1]:
            yield (
                f"{moving[0]!r} is in the fleets {listing(findings.fleets[moving[0]], 4)}: if "
                f"those are different machines, add --key {given.fleet[0]}"
            )
    groups: dict[object, list[Label]] = defaultdict(list)
    for key, fleets in findings.fleets.items():
        fleet = next(iter(fleets))
        where = by_key.get(key, [0])[0]
        if kafka.rekey:
            where = partition_of(fleet or key, findings.partitions)
        groups[fleet, frozenset(findings.key_features[key])].append(where)
    apart = sum(
        size
        for group in groups.values()
        for size in Counter(group).values()
        if size <= _LEAST_SIBLINGS < len(group)
    )
    if apart and given.key:
        needed = ["input.fleet to the field that names a key's fleet"] * (not given.fleet)
        needed += ["kafka.rekey=true"] * (not kafka.rekey)
        yield (
            f"the partitions spread a fleet too thinly: {apart:,} of {len(by_key):,} keys have "
            f"under {_LEAST_SIBLINGS} siblings in theirs, and are judged alone; "
            + (f"set {' and '.join(needed)}" if needed else "give them a value for input.fleet")
        )


def _problem(settings: Settings, findings: Findings) -> str | None:
    lacks_births = any(one.reason == "unknown_schema" for _, one in findings.rejected)
    scattered = findings.partitions > 1 and not settings.kafka.rekey
    if settings.input.format == "sparkplug" and lacks_births and scattered:
        return "Sparkplug data are in partitions that lack their births: set kafka.rekey=true"
    if not findings.records:
        reasons = Counter[str](one.reason for _, one in findings.rejected)
        reasons["filtered"] = findings.filtered
        [(commonest, _)] = reasons.most_common(1)
        suspect = _LIKELY_CAUSES.get(commonest, "input.format, or try a --preset")
        return f"no sampled message gives a usable record: check {suspect}"
    split = {key: where for key, where in findings.partitions_by_key().items() if len(where) > 1}
    if settings.input.key and split and not settings.kafka.rekey:
        key, where = next(iter(split.items()))
        return (
            f"the topic is not partitioned by --key {','.join(settings.input.key)}: {key!r} is in "
            f"partitions {where}, and would have a model in each "
            f"({len(split):,} of {len(findings.partitions_by_key()):,} keys are split); "
            "have the producer send that field as the message key, or set kafka.rekey=true"
        )
    return None


def _say(label: str, lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(click.style(label.ljust(_LABEL_WIDTH), bold=True) + printable(line))
        label = ""
