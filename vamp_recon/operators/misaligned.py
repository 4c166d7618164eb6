"""A CT scanner whose projections land elsewhere on the detector than its geometry says."""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import kernel
from vamp_recon.operators.base import Operator
from vamp_recon.operators.tomograph import Tomograph
from vamp_recon.operators.wrappers import Wrapper

_LOBES = 3  # of the Lanczos kernel


@kernel
def _shift_lines(source: Array, shifts: Array, target: Array, is_transposed: bool) -> None:
    """Adds each line, moved towards higher indices. Its end values go on beyond it."""
    length, taps = source.shape[2], np.empty(2 * _LOBES, np.float32)
    for plane in range(source.shape[0]):
        for line in range(source.shape[1]):
            first, total = int(np.floor(-shifts[plane, line])) - _LOBES + 1, 0.0
            for tap in range(2 * _LOBES):
                distance = first + tap + shifts[plane, line]
                taps[tap] = np.sinc(distance) * np.sinc(distance / _LOBES)
                total += taps[tap]
            for tap in range(2 * _LOBES):
                weight = np.float32(taps[tap] / total)
                for at in range(length):
                    other = min(max(at + first + tap, 0), length - 1)
                    if is_transposed:
                        target[plane, line, other] += weight * source[plane, line, at]
                    else:
                        target[plane, line, at] += weight * source[plane, line, other]


def shifted(stack: Array, shifts: Array, axis: int, is_transposed: bool = False) -> Array:
    if not shifts.any():
        return stack
    source = np.ascontiguousarray(stack.swapaxes(axis, 2), np.float32)
    target, shifts = np.zeros_like(source), np.broadcast_to(shifts.swapaxes(axis, 2)[..., 0], source.shape[:2])
    _shift_lines(source, np.array(shifts, float, order="C"), target, is_transposed)
    return target.swapaxes(axis, 2).astype(stack.dtype, copy=False)


@dataclass(frozen=True)
class Moves:
    """In pixels, towards higher columns and rows. Both broadcast to (rows, views, columns)."""

    across: Array  # the same for all columns
    along: Array  # the same for all rows


class Misaligned(Wrapper):
    def __init__(self, scanner: Tomograph, moves: Moves, inner: Operator | None = None) -> None:
        super().__init__(inner or scanner)
        self.scanner, self.moves = scanner, moves

    def forward(self, x: Array) -> Array:
        stack = shifted(self.scanner.as_stack(self.inner.forward(x)), self.moves.across, 2)
        return np.ascontiguousarray(self.scanner.from_stack(shifted(stack, self.moves.along, 0)))

    def adjoint(self, y: Array) -> Array:
        stack = shifted(self.scanner.as_stack(y), self.moves.along, 0, True)
        return self.inner.adjoint(self.scanner.from_stack(shifted(stack, self.moves.across, 2, True)))

    def only(self, wanted: Array) -> Operator:
        return Misaligned(self.scanner, self.moves, self.scanner.only(wanted))


def scanner_of(operator: Operator) -> Tomograph:
    scanner = operator.scanner if isinstance(operator, Misaligned) else operator
    assert isinstance(scanner, Tomograph)
    return scanner


def moved(operator: Operator, across: Array | float = 0.0, along: Array | float = 0.0) -> Misaligned:
    """With these moves on top of any that it has."""
    moves = operator.moves if isinstance(operator, Misaligned) else Moves(np.zeros((1, 1, 1)), np.zeros((1, 1, 1)))
    return Misaligned(scanner_of(operator), Moves(moves.across + across, moves.along + along))
