"""Moves of a Markov chain over supports, with the values integrated out (George and McCulloch, 1997).

`gram` is [A y]ᴴ[A y] for rescaled columns, with the noise variance over the slab's added to A's part of its diagonal.
The chain keeps the `rows` of its Cholesky factor that belong to the support, and what they leave of the diagonal
(`unexplained`) and of the last column (`overlap`). So a move costs O(support × N).
"""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import helper, kernel

_NEGLIGIBLE = -12.0  # in log odds, beside the likeliest column


@helper
def _subtract(row: Array, sign: float, unexplained: Array, overlap: Array) -> None:
    along = row[-1] * sign
    for j in range(len(row)):
        unexplained[j] -= sign * (row[j] * np.conj(row[j])).real
        overlap[j] -= np.conj(row[j]) * along


@helper
def _factor_in(gram: Array, rows: Array, count: int, column: int, pivot: float) -> Array:
    row, source = rows[count], gram[column]
    for j in range(len(row)):
        row[j] = source[j] / pivot
    for earlier in range(count):
        other = rows[earlier]
        share = np.conj(other[column]) / pivot
        for j in range(len(row)):
            row[j] -= share * other[j]
    return row


@helper
def _rotate_last(rows: Array, support: Array, count: int, place: int) -> None:
    """Givens rotations, until the last row alone depends on the column that was at this place."""
    for at in range(place, count - 1):
        upper, lower, column = rows[at], rows[at + 1], support[at + 1]
        size = np.hypot(abs(upper[column]), abs(lower[column]))
        cosine, sine = upper[column] / size, lower[column] / size
        for j in range(len(upper)):
            upper[j], lower[j] = (
                np.conj(cosine) * upper[j] + np.conj(sine) * lower[j],
                cosine * lower[j] - sine * upper[j],
            )
        support[at], support[at + 1] = column, support[at]


@helper
def _bayes_factors(
    unexplained: Array,
    overlap: Array,
    taken: Array,
    ridge: float,
    sharpness: float,
    half: float,
    least: float,
    odds: Array,
) -> float:
    """Fills `odds` with each column's running sum, up to a factor, and returns the logarithm of their true total."""
    for j in range(len(odds)):
        odds[j] = sharpness * (overlap[j] * np.conj(overlap[j])).real / max(unexplained[j], ridge)
    for j in range(len(odds)):
        if overlap[j].real < least:
            odds[j] = -1e300
    for j in taken:
        odds[j] = -1e300
    top, total = odds.max(), 0.0
    for j in range(len(odds)):
        if odds[j] - top > _NEGLIGIBLE:
            shrink = ridge / max(unexplained[j], ridge)
            total += np.exp(odds[j] - top) * (shrink if half == 1 else np.sqrt(shrink))
        odds[j] = total
    return float(top + np.log(total))


@kernel
def sweep(
    gram: Array, ridge: float, noise_var: float, log_odds: float, least: float, start: Array, most: int, draws: Array
) -> tuple[Array, Array]:
    """One move for each row of uniform `draws`: a birth, or a removal that ends in a death or a swap.

    `log_odds` is the prior's, that a value is not 0. A column may enter only if its overlap is over `least`.
    Returns the support, and its rows of the factor.
    """
    size, count, half = len(gram), len(start), 1.0 if np.iscomplexobj(gram) else 0.5
    support, rows, odds = np.empty(most, np.int64), np.empty((most, size), gram.dtype), np.empty(size - 1)
    unexplained, overlap = np.diag(gram).real.copy(), np.conj(gram[-1]).copy()
    for at in range(count):
        support[at] = column = start[at]
        _subtract(_factor_in(gram, rows, at, column, max(unexplained[column], ridge) ** 0.5), 1.0, unexplained, overlap)
    for kind, place, chance, pick in draws:
        is_removal = kind < 0.5
        if count == (0 if is_removal else most):
            continue
        if is_removal:
            _rotate_last(rows, support, count, int(place * count))
            count -= 1
            _subtract(rows[count], -1.0, unexplained, overlap)
        birth = _bayes_factors(unexplained, overlap, support[:count], ridge, half / noise_var, half, least, odds)
        birth += log_odds - np.log(count + 1)  # the Metropolis-Hastings ratio; a death has its inverse
        if np.log(chance) > -birth if is_removal else np.log(chance) < birth:
            support[count] = column = np.searchsorted(odds, pick * odds[-1], "right")
            row = _factor_in(gram, rows, count, column, max(unexplained[column], ridge) ** 0.5)
            _subtract(row, 1.0, unexplained, overlap)
            count += 1
    return support[:count], rows[:count]
