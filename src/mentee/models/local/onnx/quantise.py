"""Rotated int8 weights, after QuaRot (arXiv 2404.00456).

A few huge activations ruin plain int8. Multiplying both activations and weights by one orthogonal Hadamard
matrix leaves their product as it was, and spreads each outlier over a whole block.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

_MAX_BLOCK = 128
# CPUs without VNNI add two products of a byte and a weight in 16 bits, which larger weights would overflow.
_MAX_WEIGHT = 64
# So few that they stay in the CPU's cache while they are transposed.
_ROWS_AT_ONCE = 32


def rotation(size: int) -> NDArray[np.float32]:
    """Return the matrix that rotates a vector of this size, one block at a time."""
    block = math.gcd(size, _MAX_BLOCK)
    return np.asarray(hadamard(block) / math.sqrt(block), np.float32)


def quantise(weights: NDArray[np.floating]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Turn (outputs, inputs) weights into rotated (inputs, outputs) integers and a scale for each output."""
    outputs, inputs = weights.shape
    matrix = rotation(inputs)
    integers = np.empty((inputs, outputs), np.int8)
    scales = np.empty(outputs, np.float32)
    for start in range(0, outputs, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        blocks = weights[rows].astype(np.float32).reshape(-1, len(matrix))
        rotated = (blocks @ matrix).reshape(-1, inputs)
        scales[rows] = np.abs(rotated).max(axis=1).clip(min=1e-20) / _MAX_WEIGHT
        integers[:, rows] = np.rint(rotated / scales[rows, None]).astype(np.int8).T
    return integers, scales
