"""FEND and FEND-RCC as scikit-learn transformers."""

import warnings
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from streamer.model import rcc
from streamer.model.arrays import Floats, Mask
from streamer.model.fend import fend
from streamer.model.scaling import Scaling


class _Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A linear map about the mean of the normal rows."""

    n_components: int | None
    mean_: Floats
    components_: Floats

    def transform(self, X: ArrayLike) -> Floats:
        """Rows (n, d) to `(X - mean_) @ components_.T`, of shape (n, n_components)."""
        check_is_fitted(self, "components_")
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray((rows - self.mean_) @ self.components_.T)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _split(
        self, X: ArrayLike, y: ArrayLike | None, reset: bool = True
    ) -> tuple[Floats, Floats]:
        """The normal rows and the novel ones, validated."""
        if y is None:
            rows = validate_data(self, X, dtype=np.float64, reset=reset)
            is_normal = np.ones(len(rows), bool)
        else:
            rows, labels = validate_data(self, X, y, dtype=np.float64, reset=reset)
            is_normal = _normal_rows(labels)
        if self.n_components is not None:
            check_scalar(self.n_components, "n_components", Integral, min_val=1)
            if self.n_components > rows.shape[1]:
                raise ValueError(
                    f"n_components={self.n_components} is more than n_features={rows.shape[1]}"
                )
        if (count := np.count_nonzero(is_normal)) < 2:
            raise ValueError(f"At least 2 normal rows are needed, got {count} sample(s)")
        return rows[is_normal], rows[~is_normal]


class FEND(_Projection):
    """Feature extraction for novelty detection, as McBain and Timusk published it.

    It keeps the directions in which normal rows spread most and novel rows least, which tends to
    hide novelty: it is the baseline for `FENDRCC`. With no novel rows it is PCA. Like PCA, it
    depends on the features' units.

    Parameters
    ----------
    n_components : int or None
        Directions to keep; all by default.

    Attributes
    ----------
    components_ : (n_components, d) the top eigenvectors of S_T - O_T.
    mean_ : (d,) of the normal rows.

    Examples
    --------
    >>> X = [[-2, 0], [2, 0], [0, -1], [0, 1], [5, 0]]
    >>> abs(FEND(n_components=1).fit(X, [0, 0, 0, 0, 1]).components_)
    array([[0., 1.]])
    """

    def __init__(self, n_components: int | None = None) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit on rows (n, d). In `y` (n,), novel rows are 1 among 0s, or -1 among 1s."""
        normal, novel = self._split(X, y)
        self.mean_ = normal.mean(axis=0)
        kept = self.n_components or normal.shape[1]
        self.components_ = fend(normal - self.mean_, novel - self.mean_, kept).T
        return self


class FENDRCC(_Projection):
    """A projection that draws normal rows to their mean and keeps novel rows from it.

    It is linear, so it cannot unfold curved data. The two correntropy terms are Xing and Ren's; the
    regulariser and the solver are this project's (see `streamer.model.rcc`). Features are scaled
    inside, so their units do not matter.

    Parameters
    ----------
    n_components : int or None
        Directions to keep. All by default, since a fault in a dropped direction is invisible.
    novel_weight : float
        The weight of the novel rows' correntropy, against 1 for that of the normal rows.
    robustness : float
        Larger, and rows lose their weight nearer the mean. Near 0, all rows weigh the same. Past
        0.25 with two features, or 0.37 with many, Gaussian rows all lose their weight, and the
        projection does little more than scale.
    ridge : float
        Noise that each scaled feature is assumed to have, as a variance.
    tol : float
        Stop when a step gains, or promises, less than this.
    max_iter : int
        The most half-quadratic steps.
    warm_start : bool
        Start from the last fit's solution.

    Attributes
    ----------
    components_ : (n_components, d) in the units of X. They are not orthonormal.
    mean_, scale_ : (d,) the normal rows' mean and winsorised deviation.
    scatter_ : (d, d) the reweighted scatter difference of the scaled rows.
    objective_path_ : (n_iter_ + 1,) the criterion at the start and after each step.
    n_iter_ : int

    Examples
    --------
    Two sensors move together. Their difference is where a fault shows first:

    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(500, 1)) + random.normal(0, 0.1, size=(500, 2))
    >>> projection = FENDRCC(n_components=1).fit(X)
    >>> together, apart = abs(projection.transform([[2, 2], [1, -1]]))[:, 0]
    >>> bool(apart > 20 * together)
    True
    """

    scatter_: Floats

    def __init__(
        self,
        n_components: int | None = None,
        *,
        novel_weight: float = 0.3,
        robustness: float = 0.2,
        ridge: float = 0.01,
        tol: float = 1e-5,
        max_iter: int = 100,
        warm_start: bool = False,
    ) -> None:
        self.n_components = n_components
        self.novel_weight = novel_weight
        self.robustness = robustness
        self.ridge = ridge
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit on rows (n, d). In `y` (n,), novel rows are 1 among 0s, or -1 among 1s."""
        check_scalar(self.novel_weight, "novel_weight", Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        for name in ("robustness", "ridge", "tol"):
            check_scalar(getattr(self, name), name, Real, min_val=0, include_boundaries="neither")
        warm = self.warm_start and hasattr(self, "scatter_")
        normal, novel = self._split(X, y, reset=not warm)
        mean = normal.mean(axis=0)
        scale = Scaling.fit(normal).spread.astype(np.float64)
        normal, novel = (normal - mean) / scale, (novel - mean) / scale
        criterion = rcc.Criterion(normal, novel, self.ridge, self.novel_weight, self.robustness)
        point, path = rcc.solve(criterion, self.scatter_ if warm else None, self.tol, self.max_iter)
        if len(path) > self.max_iter:
            message = f"FENDRCC used all max_iter={self.max_iter} steps, and may not have converged"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        basis = rcc.reduce(criterion, point, self.n_components or len(mean))
        self.mean_, self.components_ = mean, basis.T / scale
        self.scale_, self.scatter_ = scale, point.scatter
        self.objective_path_, self.n_iter_ = np.array(path), len(path) - 1
        return self


def _normal_rows(labels: Floats) -> Mask:
    """Those with the lowest label that is not negative, which suits both 0/1 and 1/-1."""
    if any(isinstance(label, str | bytes) for label in labels.tolist()):
        raise ValueError(
            f"y must be numbers or booleans, such as `y != 'normal'`; got {labels.tolist()[0]!r}"
        )
    labels = labels.astype(np.float64)
    return np.asarray(labels == labels.min(where=labels >= 0, initial=np.inf))
