"""FEND as published (McBain and Timusk; Xing and Ren 2014, section 2): the baseline.

It keeps the directions in which normal rows spread most, so a few gross outliers turn it.
"""

import numpy as np

from streamer.model.arrays import Floats


def fend(normal: Floats, novel: Floats, n_components: int) -> Floats:
    """The top eigenvectors of S_T - O_T as columns, (d, n_components).

    `normal` (n, d) and `novel` (m, d) are both centred on the normal mean. With m = 0 this is PCA.
    """
    _, vectors = np.linalg.eigh(normal.T @ normal - novel.T @ novel)
    return vectors[:, ::-1][:, :n_components]
