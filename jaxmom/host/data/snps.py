"""The SNPs of a fit, and how those of another PLINK file are matched to them."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.files.plink import BedSource
from jaxmom.host.files.sources import FileSource

# How a .bim file writes an allele that nobody in it has.
_UNSEEN = ("0", ".")


@dataclasses.dataclass(frozen=True, eq=False)
class Snps:
    """What identifies each column of a fit to genotypes.

    Attributes:
        table: the columns of `BedSource.snps`.
        means: each SNP's mean count of A1 in the fit.
    """

    table: dict[str, tuple[str, ...]]
    means: np.ndarray

    @classmethod
    def of(cls, source: BedSource) -> Self:
        """Those of a source."""
        return cls({str(name): tuple(x.tolist()) for name, x in source.snps.items()}, source.means)

    def match(self, source: BedSource, names: tuple[str, ...]) -> "MatchedGenotypes":
        """The source as counts of the fit's own alleles, in the fit's order."""
        ours, theirs = pd.DataFrame(self.table), source.snps
        positions = _find(ours.id.mask(ours.id == "."), theirs.id)
        by_place = _find(_place(ours).mask(ours.position == "0"), _place(theirs))
        positions = np.where(positions < 0, by_place, positions)
        a, b = ours.A1.str.upper().to_numpy(), ours.A2.str.upper().to_numpy()
        first, second = (theirs[name].str.upper().to_numpy()[positions] for name in ("A1", "A2"))
        same, swapped = _agree(a, first, b, second), _agree(a, second, b, first)
        found = (positions >= 0) & (same | swapped)
        absent, unlike = int((positions < 0).sum()), int(((positions >= 0) & ~found).sum())
        lost = f"{absent:,} of the fit's {len(names):,} SNPs, and has other alleles at {unlike:,}"
        if 2 * found.sum() < len(names):
            raise InputError(f"{source.path.name} lacks {lost}. Check its IDs, build and strand.")
        notes = [f"{source.path.name} lacks {lost}. They took the fit's means."] * (not found.all())
        positions = np.where(found, positions, -1)
        return MatchedGenotypes(source, names, positions, ~same, self.means, notes)


def _place(snps: pd.DataFrame) -> pd.Series:
    low, high = np.sort(np.stack([snps.A1.str.upper(), snps.A2.str.upper()]), axis=0)
    return snps.chromosome + ":" + snps.position + ":" + low + ":" + high


def _find(ours: pd.Series, theirs: pd.Series) -> np.ndarray:
    """Each key's position among theirs, or −1 unless it occurs once on both sides."""
    once = theirs[~theirs.duplicated(keep=False)]
    at = pd.Index(once).get_indexer(pd.Index(ours.mask(ours.duplicated(keep=False))))
    return np.append(once.index, -1)[at]


def _agree(a: np.ndarray, first: np.ndarray, b: np.ndarray, second: np.ndarray) -> np.ndarray:
    def may_be(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (x == y) | np.isin(x, _UNSEEN) | np.isin(y, _UNSEEN)

    known = ((a == first) & ~np.isin(a, _UNSEEN)) | ((b == second) & ~np.isin(b, _UNSEEN))
    return known & may_be(a, first) & may_be(b, second)


class MatchedGenotypes(FileSource):
    """Another file's people, with a fit's SNPs. What the file lacks takes the fit's means."""

    def __init__(
        self,
        source: BedSource,
        names: tuple[str, ...],
        positions: np.ndarray,
        swapped: np.ndarray,
        means: np.ndarray,
        notes: list[str],
    ) -> None:
        super().__init__(source.path, source.shape[0], names, np.float64)
        self._source, self._positions, self._swapped = source, positions, swapped
        self._means, self._notes = means, notes

    @property
    def notes(self) -> list[str]:
        """The counts of SNPs and calls that took the fit's means."""
        count = self._source.take(self._positions[self._positions >= 0], 1).missing_calls
        filled = f"{count:,} missing calls in {self.path.name} took the fit's means."
        return self._notes + [filled] * bool(count)

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        wanted = self._columns[columns]
        positions = self._positions[wanted]
        calls = self._source.calls(self._rows[rows], positions.clip(0))
        calls = np.where(self._swapped[wanted], 2 - calls, calls)
        return np.where(np.isnan(calls) | (positions < 0), self._means[wanted], calls)
