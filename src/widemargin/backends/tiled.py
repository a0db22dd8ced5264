"""The kernel matrix of a formula, computed by the CPU's tiles."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from widemargin.backends import tiles
from widemargin.backends.byte_packing import Grid, find_grid, pack_bytes, words_of
from widemargin.backends.matrix import OVERFLOW, KernelMatrix
from widemargin.backends.packing import Embedding, Layout, first_choice, lay_out
from widemargin.backends.tiles import Packed
from widemargin.kernels.formula import Base, Combine, Formula, Map, evaluate
from widemargin.runtime.arrays import Array, Ragged, Rows
from widemargin.runtime.memory import scratch
from widemargin.runtime.simd import HAS_BYTE_PRODUCTS
from widemargin.runtime.threads import Team

# Float32 is tried only where values, and their products with coefficients, are far from its ends.
SMALLEST_IN_FLOAT32, LARGEST_IN_FLOAT32 = 1e-8, 1e12
LARGEST_CANCELLATION_IN_FLOAT32 = 1e5


class PackedRows:
    """One set of rows in a layout, in either precision."""

    def __init__(self, layout: Layout, embedding: Embedding) -> None:
        self.layout, self.embedding, self.edges = layout, embedding, layout.edges
        self.is_sparse = layout.is_sparse
        self._bytes: dict[Grid, ByteRows | None] = {}

    @staticmethod
    def pack(formula: Formula, X: Rows, rows: Array | None, team: Team) -> "PackedRows":
        return PackedRows(*lay_out(first_choice(formula, X, rows), X, rows, team))

    def alike(self, X: Rows, team: Team) -> Self:
        """Other rows in the same layout."""
        return type(self)(self.layout, self.layout.embed(X, None, team))

    def __sizeof__(self) -> int:
        """Dask schedules and spills by this."""
        return 3 * sum(part.nbytes for part in self.embedding.packed) // 2

    def packed(self, dtype: Any) -> Packed:
        return self._single if dtype == np.float32 else self.embedding.packed

    @cached_property
    def _single(self) -> Packed:
        values, columns, starts, offsets = self.embedding.packed
        return Packed(values.astype(np.float32), columns, starts, offsets.astype(np.float32))

    @property
    def cost(self) -> float:
        """In cycles, for one float32 kernel value."""
        per_row = len(self.embedding.packed.values) / len(self.embedding.norms)
        return per_row / (8 if self.layout.is_sparse else 14) + len(self.layout.bases)

    @cached_property
    def grid(self) -> Grid | None:
        return find_grid(self.layout, self.embedding) if HAS_BYTE_PRODUCTS else None

    def as_bytes(self, grid: Grid) -> "ByteRows | None":
        if grid not in self._bytes:
            words = pack_bytes(self.layout, self.embedding, grid)
            self._bytes[grid] = None if words is None else ByteRows(self, words, grid.step)
        return self._bytes[grid]

    @cached_property
    def diagonal(self) -> Array:
        of_measures = iter(np.where(self.layout.is_distance, 0.0, self.embedding.self_products).T)
        with np.errstate(over="ignore", invalid="ignore"):
            diagonal: Array = evaluate(self.layout.formula, lambda _: next(of_measures))
        if not (np.isfinite(diagonal).all() and np.isfinite(self.embedding.norms).all()):
            raise ValueError(OVERFLOW)
        return diagonal

    @cached_property
    def cancellation(self) -> Array:
        """By how much a row's distance from the centre multiplies the error of its distances."""
        norms = self.embedding.norms[:, self.layout.is_distance].sum(axis=1)
        return 1 + (norms if self.layout.expands_distances else np.sqrt(norms))

    @cached_property
    def suits_float32(self) -> bool:
        size = np.abs(self.diagonal).max() or np.sqrt(self.embedding.norms.max())
        return bool(
            size >= SMALLEST_IN_FLOAT32
            and max(size, self.embedding.norms.max()) <= LARGEST_IN_FLOAT32
            and self.cancellation.max() <= LARGEST_CANCELLATION_IN_FLOAT32
            and not (self.layout.takes_roots and self.layout.expands_distances)
        )

    @cached_property
    def panel_rows(self) -> int:
        """The most feature rows that a panel of these can need."""
        width, starts = len(self.layout.centre), self.embedding.packed.starts
        if not self.layout.is_sparse:
            return width
        edges = starts[:: len(self.layout.bases)]
        longest = int((edges[1:] - edges[:-1]).max())
        return 1 + min(width, longest * tiles.panel_width(np.float32))

    @cached_property
    def program(self) -> tuple[Array, Array]:
        """The formula as the tiles' instructions and their constants."""
        code: list[tuple[int, int]] = []
        constants: list[tuple[float, float]] = []
        measure, correction = 0, 1.0
        for step in self.layout.formula:
            if isinstance(step, Map):
                code.append((getattr(tiles, step.function.name), step.degree))
                constants.append((step.scale * correction, step.shift))
                correction = 1.0
                continue
            constants.append((1.0, 0.0))
            if isinstance(step, Combine):
                code.append((getattr(tiles, step.name), 0))
                continue
            instruction = tiles.PRODUCTS
            if step.base is Base.L1_DISTANCE:
                instruction = tiles.ABSOLUTE_DIFFERENCES
            elif step.base is Base.SQUARED_DISTANCE and self.layout.expands_distances:
                correction = -2.0  # products and offsets give -distance² / 2; a map always follows
            elif step.base is Base.SQUARED_DISTANCE:
                instruction = tiles.SQUARED_DIFFERENCES
            code.append((instruction, measure))
            measure += 1
        return np.array(code), np.array(constants)


class ByteRows(PackedRows):
    """Rows as bytes, for float32 tiles. A dot product is `(|x|² + |z|² - |x - z|²) / 2`."""

    def __init__(self, rows: PackedRows, words: Array, step: float) -> None:
        super().__init__(layout := rows.layout, rows.embedding)
        self.panel_rows, self.is_sparse = words_of(layout), False
        self.edges = np.array([0, self.panel_rows])
        offsets = (rows.embedding.self_products * ~layout.is_distance / 2).astype(np.float32)
        self._single = Packed(words, np.empty(0, np.int32), np.empty(0, np.int64), offsets)
        code, constants = self.program
        constants[0, 0] = step**2 * (-0.5 if code[0, 0] == tiles.PRODUCTS else 1.0)
        code[0, 0] = tiles.BYTE_DISTANCES

    @property
    def cost(self) -> float:
        return self.panel_rows / 14 + 1


class TiledMatrix(KernelMatrix):
    def __init__(
        self, sources: PackedRows, targets: PackedRows, exact: "TiledMatrix | None" = None
    ) -> None:
        """In float64 or, given its `exact` twin, in float32."""
        self.sources, self.targets, self._exact = sources, targets, exact
        self.dtype = dtype = np.float32 if exact else np.float64
        self.cost = sources.cost * np.dtype(dtype).itemsize / 4

    def against(self, X: Rows, team: Team) -> Self:
        """The same sources against new targets."""
        return type(self)(self.sources, self.sources.alike(X, team))

    def from_sources(self, X: Rows, team: Team) -> Self:
        """New sources against the same targets."""
        return type(self)(self.targets.alike(X, team), self.targets)

    def __sizeof__(self) -> int:
        return self.targets.__sizeof__()

    @property
    def diagonal(self) -> Array:
        return self.targets.diagonal

    @cached_property
    def sensitivity(self) -> Array:
        return super().sensitivity * self.targets.cancellation

    @property
    def exact(self) -> "TiledMatrix":
        return self._exact or self

    @property
    def fast(self) -> "TiledMatrix":
        if self._exact or not (self.sources.suits_float32 and self.targets.suits_float32):
            return self
        grid = self.sources.grid
        if grid and (own := self.sources.as_bytes(grid)) and (other := self.targets.as_bytes(grid)):
            return TiledMatrix(own, other, self)
        return self.in_precision(np.float32)

    def in_precision(self, dtype: Any) -> "TiledMatrix":
        if dtype == np.float64 or self._exact:
            return self.exact if dtype == np.float64 else self
        return type(self)(self.sources, self.targets, self)

    def fill(self, sources: Ragged, targets: Ragged, out: Array, starts: Array, team: Team) -> None:
        if len(starts):
            self._sweep(sources, targets, np.empty((0, 0)), out, starts, team)

    def product(self, sources: Ragged, targets: Ragged, coefficients: Array, team: Team) -> Array:
        nowhere = np.empty(0, self.dtype), np.empty(0, np.int64)
        return self._sweep(sources, targets, coefficients, *nowhere, team)

    @cached_property
    def _needs(self) -> tuple[tiles.Needed, ...]:
        """Sparse tiles, differences and bytes. Rows with and without bytes share their code."""
        if self.sources.is_sparse:
            return True, None, None
        used = self.sources.program[0][:, 0].tolist()
        differences = tiles.SQUARED_DIFFERENCES in used or tiles.ABSOLUTE_DIFFERENCES in used
        octets = tiles.BYTE_DISTANCES in used or (HAS_BYTE_PRODUCTS and self.is_rough)
        return None, differences or None, octets or None

    def _sweep(
        self, sources: Ragged, targets: Ragged, coefficients: Array,
        out: Array, starts: Array, team: Team,
    ) -> Array:  # fmt: skip
        edges, across = self.sources.edges, tiles.panel_width(self.dtype)
        outputs = coefficients.shape[1]
        products = np.empty((len(targets.items), outputs))
        job = (
            *self.sources.program, edges,
            tuple(self.sources.packed(self.dtype)), tuple(self.targets.packed(self.dtype)),
            *sources, *targets,
            np.ascontiguousarray(coefficients, self.dtype), products, out, starts,
        )  # fmt: skip
        space = across * ((len(edges) - 1) * (tiles.TILE_ROWS + 1) + self.targets.panel_rows)

        def work(counter: Array, quota: int) -> bool:
            own = scratch("tiles", space, self.dtype)
            arguments: Any = (*job, *self._needs, own, counter, quota)
            return tiles.sweep(*arguments)

        team.share(
            work,
            tickets=len(targets.items) // across + len(targets.bounds) - 1,
            cycles=int(sources.sizes @ targets.sizes) * (self.cost + outputs / 14),
        )
        return products
