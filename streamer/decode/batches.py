"""Parts of a batch that the decoder and the stages both build, and batches joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from streamer.decode.results import Decoded, Ints
from streamer.decode.values import factorize
from streamer.records import Batch, Tallies


@dataclass(frozen=True)
class LazyContext(Sequence[Tallies]):
    """A batch's context, worked out only for the rows that are read."""

    read: Callable[[int], Tallies]
    rows: Ints | range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyContext(self.read, self.rows[index])
        return self.read(int(self.rows[index]))


def keys_and_fleets(
    pairs: Sequence[tuple[str, str]], with_fleets: bool
) -> tuple[Ints, list[str], list[str]]:
    """A batch's `key_index`, `keys` and `fleets`, from each row's key and fleet."""
    distinct, index = factorize(pairs)
    fleets = [fleet for _, fleet in distinct] if with_fleets else []
    return index, [key for key, _ in distinct], fleets


def join_batches(batches: Sequence[Batch]) -> Batch:
    """One batch of all the rows, with a column for each feature that any of them has."""
    if len(batches) == 1:
        return batches[0]
    features = dict.fromkeys(feature for batch in batches for feature in batch.features)
    columns = {feature: column for column, feature in enumerate(features)}
    values, start = np.full((sum(map(len, batches)), len(features)), np.nan), 0
    pairs: list[tuple[str, str]] = []
    for batch in batches:
        own = [columns[feature] for feature in batch.features]
        values[start : start + len(batch), own] = batch.values
        start += len(batch)
        named = list(zip_longest(batch.keys, batch.fleets, fillvalue=""))
        pairs += [named[index] for index in batch.key_index.tolist()]
    key_index, keys, fleets = keys_and_fleets(pairs, bool(batches[0].fleets))
    return Batch(
        values,
        np.concatenate([batch.times for batch in batches]),
        np.concatenate([batch.offsets for batch in batches]),
        np.concatenate([batch.items for batch in batches]),
        key_index,
        keys,
        {code: text for batch in batches for code, text in batch.texts.items()},
        tuple(features),
        [row for batch in batches for row in batch.context or ()] or None,
        fleets,
    )


def join_decoded(parts: Sequence[Decoded]) -> Decoded:
    """The results of consecutive messages as one. None of them may have `texts`."""
    batches = [part.batch for part in parts if part.batch]
    labels = [part.labels for part in parts if part.labels is not None]
    return Decoded(
        batch=join_batches(batches) if batches else None,
        rejected=[one for part in parts for one in part.rejected],
        filtered=sum(part.filtered for part in parts),
        notices=[notice for part in parts for notice in part.notices],
        labels=np.concatenate(labels) if labels else None,
        out_of_order=sum(part.out_of_order for part in parts),
    )
