"""Matrix products whose every bit is the same however a stream is cut into batches.

BLAS picks its kernel, and so its order of addition, by the shape of the product. Here every
product has one shape, and a record's place in its block follows from its place in the stream.
"""

import numpy as np

from streamer.model.arrays import Floats

BLOCK = 16


def to_blocks(rows: Floats, position: int) -> tuple[Floats, slice]:
    """`rows` (n, d) padded to (blocks, BLOCK, d) float32, and where they lie once flattened."""
    lead = position % BLOCK
    end = lead + len(rows)
    padded = np.zeros((end + -end % BLOCK, rows.shape[1]), np.float32)
    padded[lead:end] = rows
    return padded.reshape(-1, BLOCK, rows.shape[1]), slice(lead, end)
