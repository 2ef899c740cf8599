"""The classifier's arithmetic. Its long steps are matrix products, during which other threads can run."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float32]
Hashes = NDArray[np.uint32]

_FLOORS = (0, 0.02, 0.035, 0.055, 0.08, 0.11, 0.15, 0.2, 0.3)
_EVIDENCE_FOR_A_FLOOR = 3.5  # as a logarithm of odds
_SURELY_HARD = 0.4  # the doubt from which any earlier classifier would have doubted an input too
_PENALTY = 0.5  # on large weights


class _OneThread:
    """Keeps NumPy to one core while any student works. Its idle threads would spin, and take the others."""

    def __init__(self) -> None:
        self._pools, self._lock, self._users = ThreadpoolController(), threading.Lock(), 0
        self._limits = contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limits.enter_context(self._pools.limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limits.close()


one_thread = _OneThread()


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
    return scaled


def inverse_root(matrix: Floats) -> Floats:
    """The inverse R of a positive definite matrix's Cholesky factor, so that its own inverse is R.T @ R.

    It works by halves, since NumPy has no triangular solver and SciPy's keeps other threads waiting.
    """
    if len(matrix) <= 48:
        return np.linalg.inv(np.linalg.cholesky(matrix)).astype(np.float32)
    half, root = len(matrix) // 2, np.zeros_like(matrix)
    root[:half, :half] = first = inverse_root(matrix[:half, :half])
    across = matrix[half:, :half] @ first.T
    root[half:, half:] = second = inverse_root(matrix[half:, half:] - across @ across.T)
    root[half:, :half] = -second @ (across @ first)
    return root


def softmax(scores: Floats) -> Floats:
    raised = np.exp(scores - scores.max(-1, keepdims=True))
    chances: Floats = raised / raised.sum(-1, keepdims=True)
    return chances


def fit_choice(evidence: Floats, chosen: NDArray[np.intp]) -> Floats:
    """The weights for which softmax(evidence @ weights) best explains the choices, by Newton's method."""
    rows, _, kinds = evidence.shape
    # Measured from the choice that was made, so that the sums below lose no precision.
    evidence = evidence - evidence[np.arange(rows), chosen][:, None]
    flat, weights = evidence.reshape(-1, kinds), np.zeros(kinds, np.float32)

    def judge(weights: Floats) -> tuple[float, Floats]:
        chances = softmax((flat @ weights).reshape(rows, -1))
        surprise = -np.log(chances[np.arange(rows), chosen] + 1e-30).sum()
        return float(surprise + _PENALTY / 5 * weights @ weights / 2), chances

    loss, chances = judge(weights)
    for _ in range(30):
        means = (chances[:, None] @ evidence)[:, 0]
        slope = means.sum(0) + _PENALTY / 5 * weights
        spread = (flat * chances.reshape(-1, 1)).T @ flat
        curve = spread - means.T @ means + _PENALTY / 5 * np.eye(kinds)
        step = np.linalg.solve(curve, slope).astype(np.float32)
        while slope @ step > 0.01 and (tried := judge(weights - step))[0] > loss:
            step /= 2
        if not slope @ step > 0.01:
            break
        weights, (loss, chances) = weights - step, tried
    return weights


def fit_doubts(signs: Floats, wrong: NDArray[np.bool_], hard: NDArray[np.bool_]) -> Floats:
    """Curves for the chance of a mistake. A row has a curve's share, its floor, and the signs' weights.

    The floor stands for mistakes that nothing foretells, as when the teacher itself wavers. Few examples
    cannot tell how high it is, so there is a curve for each of several, with a share by how well it fits.

    An example that is here because it was doubted is wrong more often than an ordinary input with the same
    signs. So the last weight is for not being `hard`, or sure guesses would be doubted far too much.
    """
    signs = np.column_stack([signs, ~hard])
    weights, curves, losses = np.zeros(signs.shape[1]), [], []
    for floor in _FLOORS:
        loss = _surprise(signs, wrong, floor, weights)
        for _ in range(25):  # Fisher's scoring, from the last floor's weights
            above = _logistic(signs @ weights)
            chance, rise = floor + (1 - floor) * above, (1 - floor) * above * (1 - above)
            trust = rise / (chance * (1 - chance))
            slope = (trust * (chance - wrong)) @ signs + _PENALTY * weights
            step = np.linalg.solve((signs.T * trust * rise) @ signs + _PENALTY * np.eye(len(weights)), slope)
            while slope @ step > 0.01 and (tried := _surprise(signs, wrong, floor, weights - step)) > loss:
                step /= 2
            if not slope @ step > 0.01:
                break
            weights, loss = weights - step, tried
        curves.append([floor, *weights])
        # Hard inputs always seem to have a floor, and a few unlucky easy ones can suggest one.
        on_easy_ones = (
            _surprise(signs[~hard], wrong[~hard], floor, weights) - _PENALTY * weights @ weights / 2
        )
        losses.append(on_easy_ones + _EVIDENCE_FOR_A_FLOOR * (floor > 0))
    shares = softmax(-np.array([losses], np.float32))[0]
    return np.column_stack([shares, curves]).astype(np.float32)


def doubts_by(curves: Floats, signs: Floats) -> Floats:
    shares, floors, scores = curves[:, 0], curves[:, 1], signs @ curves[:, 2:-1].T
    if_hard, if_not = (
        (floors + (1 - floors) * _logistic(scores + add)) @ shares for add in (0, curves[:, -1])
    )
    return np.asarray(if_not + (if_hard - if_not) * np.minimum(1, if_hard / _SURELY_HARD), np.float32)


def _logistic(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    chances: NDArray[np.floating] = 1 / (1 + np.exp(-scores.astype(np.float64).clip(-20, 20)))
    return chances


def _surprise(signs: Floats, wrong: NDArray[np.bool_], floor: float, weights: NDArray[np.float64]) -> float:
    chance = floor + (1 - floor) * _logistic(signs @ weights)
    return float(_PENALTY * weights @ weights / 2 - np.log(np.where(wrong, chance, 1 - chance)).sum())
