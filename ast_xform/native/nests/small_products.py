"""A product whose right factor fits in registers, with no call and no packing."""

from __future__ import annotations

from collections.abc import Sequence

from ast_xform.native.code import Code, Int
from ast_xform.native.machine import LANES

_MOST_VECTORS = 3 * LANES


def fits_registers(n: Int, k: Int) -> bool:
    if isinstance(n, str) or isinstance(k, str):
        return False
    return n > LANES // 2 and 1 < k <= 16 and k * -(-n // LANES) <= _MOST_VECTORS


def _rows_of(code: Code, start: str, k: int, strides: Sequence[Int], mask: str) -> list[str]:
    down, across = strides
    if down == 1:
        columns = code.assign(f"gather_rows({start}, iota(0) * {across}, {k}, {mask})", "columns")
        return [code.assign(f"{columns}[{p}]") for p in range(k)]
    offsets = [code.multiply(p, down) for p in range(k)]
    return [code.assign(f"load_strided({start}, {at}, {across}, {mask})") for at in offsets]


def multiply_rows(code: Code, words: Sequence[Int], *, adds: bool) -> None:
    """`words` are the three sizes, and then each matrix's start and its two strides."""
    m, n, k, a, a_down, a_across, b, b_down, b_across, c, c_down, _ = words
    parts = {}
    for first in range(0, int(n), LANES):
        mask = code.assign(f"lanes({int(n) - first})", "mask")
        start = code.assign(f"advance({b}, {code.multiply(first, b_across)})", "p")
        parts[first] = mask, _rows_of(code, start, int(k), (b_down, b_across), mask)
    with code.block(f"for {(i := code.fresh('i'))} in range({m}):"):
        row = code.multiply(i, a_down)
        items = [
            code.assign(f"{a}[{code.add(row, code.multiply(p, a_across))}]") for p in range(int(k))
        ]
        for first, (mask, vectors) in parts.items():
            place = f"{c}, {code.add(code.multiply(i, c_down), first)}"
            total = f"{items[0]} * {vectors[0]}" + f" + load({place}, {mask})" * adds
            for item, vector in zip(items[1:], vectors[1:], strict=True):
                total = f"fma({item}, {vector}, {total})"
            left = min(int(n) - first, LANES)
            code.line(f"store_short({place}, {total}, {left}, {left})")
