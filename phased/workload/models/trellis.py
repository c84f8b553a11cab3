"""The recursions of a hidden Markov model, whatever its states emit.

Probabilities are kept as logarithms, so a long or wildly unlikely sequence does not underflow.
`emitted[t, k]` is the log likelihood of frame t in state k.
"""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, exp, log
from cython.cimports.phased.native import DoubleRows, Doubles, Int64s

_TINY = cython.declare(cython.double, 1e-200)


@cython.final
@cython.cclass
class Trellis:
    """A Markov chain: the probability of each first state, and of each step from row to column."""

    _states: cython.Py_ssize_t
    _log_start: Doubles
    _steps: DoubleRows
    _steps_into: DoubleRows  # transposed
    _log_steps: DoubleRows
    _work: DoubleRows  # three rows of scratch space

    def __init__(self, start: object, transitions: object) -> None:
        first, steps = np.array(start, np.float64), np.array(transitions, np.float64, order="C")
        if not first.size or steps.shape != (first.size, first.size):
            raise ValueError("the transitions do not match the states")
        self._states = first.size
        self._steps, self._steps_into = steps, steps.T.copy()
        with np.errstate(divide="ignore"):
            self._log_start, self._log_steps = np.log(first), np.log(steps)
        self._work = np.empty((3, first.size))

    def forward(self, emitted: DoubleRows, lengths: Int64s, scores: Doubles) -> None:
        """Fill `scores` with the log likelihood of each of the consecutive sequences."""
        alpha: DoubleRows = self._lattice(emitted, lengths)
        first: cython.Py_ssize_t = 0
        n: cython.Py_ssize_t
        for n in range(len(lengths)):
            scores[n] = self._forward(cython.address(emitted[first, 0]), lengths[n], alpha)
            first += lengths[n]

    def expect(
        self, emitted: DoubleRows, lengths: Int64s, occupancy: DoubleRows, moves: DoubleRows
    ) -> float:
        """Baum-Welch's expectation step. Returns the log likelihood of all the sequences.

        Fills `occupancy` with each state's probability at each frame, and adds the expected
        number of each transition to `moves`.
        """
        alpha: DoubleRows = self._lattice(emitted, lengths)
        if np.shape(occupancy) != np.shape(emitted) or np.shape(moves) != np.shape(self._steps):
            raise ValueError("the results do not match the sequences")
        total: cython.double = 0
        first: cython.Py_ssize_t = 0
        n: cython.Py_ssize_t
        for n in range(len(lengths)):
            frames: cython.p_double = cython.address(emitted[first, 0])
            score: cython.double = self._forward(frames, lengths[n], alpha)
            self._backward(
                frames, lengths[n], alpha, score, cython.address(occupancy[first, 0]), moves
            )
            total += score
            first += lengths[n]
        return total

    def viterbi(self, emitted: DoubleRows, path: Int64s) -> float:
        """Fill `path` with the likeliest states, and return its log probability."""
        best: DoubleRows = self._lattice(emitted, np.array([len(path)]))
        t: cython.Py_ssize_t
        k: cython.Py_ssize_t
        for k in range(self._states):
            best[0, k] = self._log_start[k] + emitted[0, k]
        for t in range(1, len(path)):
            for k in range(self._states):
                i: cython.Py_ssize_t = self._likeliest_before(cython.address(best[t - 1, 0]), k)
                best[t, k] = best[t - 1, i] + self._log_steps[i, k] + emitted[t, k]
        last: cython.Py_ssize_t = len(path) - 1
        path[last] = np.argmax(best[last])
        for t in range(last - 1, -1, -1):
            path[t] = self._likeliest_before(cython.address(best[t, 0]), path[t + 1])
        return float(best[last, path[last]])

    @cython.cfunc
    def _lattice(self, emitted: DoubleRows, lengths: Int64s) -> DoubleRows:
        """Room for the longest sequence. The checks here let the loops go without any."""
        sizes = [lengths[n] for n in range(len(lengths))]
        if min(sizes) < 1 or sum(sizes) != len(emitted) or emitted.shape[1] != self._states:
            raise ValueError("the frames do not match the sequences and states")
        return np.empty((max(sizes), self._states))

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.initializedcheck(False)
    def _forward(
        self, emitted: cython.p_double, length: cython.Py_ssize_t, alpha: DoubleRows
    ) -> cython.double:
        t: cython.Py_ssize_t
        k: cython.Py_ssize_t
        for k in range(self._states):
            alpha[0, k] = self._log_start[k] + emitted[k]
        for t in range(1, length):
            self._carry(
                cython.address(alpha[t - 1, 0]),
                cython.address(self._steps_into[0, 0]),
                cython.address(alpha[t, 0]),
            )
            for k in range(self._states):
                alpha[t, k] += emitted[t * self._states + k]
        score: cython.double = -INFINITY
        for k in range(self._states):
            score = _log_add(score, alpha[length - 1, k])
        return score

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.initializedcheck(False)
    def _backward(
        self,
        emitted: cython.p_double,
        length: cython.Py_ssize_t,
        alpha: DoubleRows,
        score: cython.double,
        occupancy: cython.p_double,
        moves: DoubleRows,
    ) -> cython.void:
        states: cython.Py_ssize_t = self._states
        beta: cython.p_double = cython.address(self._work[1, 0])
        ahead: cython.p_double = cython.address(self._work[2, 0])  # frame t + 1 and all after it
        t: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        for k in range(states):
            occupancy[(length - 1) * states + k] = _exp(alpha[length - 1, k] - score)
            beta[k] = 0
        for t in range(length - 2, -1, -1):
            for k in range(states):
                ahead[k] = emitted[(t + 1) * states + k] + beta[k]
            self._carry(ahead, cython.address(self._steps[0, 0]), beta)
            for i in range(states):
                share: cython.double = 0
                for k in range(states):
                    move: cython.double = _exp(
                        alpha[t, i] + self._log_steps[i, k] + ahead[k] - score
                    )
                    moves[i, k] += move
                    share += move
                occupancy[t * states + i] = share

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.initializedcheck(False)
    @cython.exceptval(check=False)
    def _carry(
        self, logs: cython.p_double, matrix: cython.p_double, out: cython.p_double
    ) -> cython.void:
        """out = log(matrix @ exp(logs)), with one exponential a state unless that underflows."""
        states: cython.Py_ssize_t = self._states
        scaled: cython.p_double = cython.address(self._work[0, 0])
        top: cython.double = -INFINITY
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        for k in range(states):
            top = max(top, logs[k])
        for k in range(states):
            scaled[k] = _exp(logs[k] - top)
        for i in range(states):
            total: cython.double = 0
            for k in range(states):
                total += matrix[i * states + k] * scaled[k]
            if total > _TINY:
                out[i] = top + log(total)
                continue
            out[i] = -INFINITY
            for k in range(states):
                if matrix[i * states + k] > 0:
                    out[i] = _log_add(out[i], log(matrix[i * states + k]) + logs[k])

    @cython.cfunc
    def _likeliest_before(
        self, best: cython.p_double, state: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        winner: cython.Py_ssize_t = 0
        k: cython.Py_ssize_t
        for k in range(1, self._states):
            if best[k] + self._log_steps[k, state] > best[winner] + self._log_steps[winner, state]:
                winner = k
        return winner


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _exp(x: cython.double) -> cython.double:
    """Zero for anything negligible, which also keeps slow subnormal numbers out."""
    return exp(x) if x > -600 else 0


@cython.cfunc
@cython.exceptval(check=False)
def _log_add(a: cython.double, b: cython.double) -> cython.double:
    top: cython.double = max(a, b)
    return top + log(1 + _exp(min(a, b) - top))
