"""PLINK genotypes as a block source."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from jaxmom.errors import InputError, import_extra
from jaxmom.host.files.failures import file_errors
from jaxmom.host.files.sources import FileSource

_MAGIC = b"\x6c\x1b\x01"  # PLINK 1, stored SNP by SNP
_NO_CALL = -127
_SCAN_ENTRIES = 1 << 24
_NOT_AUTOSOMES = ["X", "Y", "XY", "MT", "M", "PAR1", "PAR2"]
# What PLINK calls X, Y, XY and MT, in a species with 22 autosomes.
_THEIR_NUMBERS = range(23, 27)


class BedSource(FileSource):
    """Counts of allele A1. A missing call takes its SNP's mean among the people who are kept."""

    has_ids = True

    def __init__(self, path: Path) -> None:
        bed_reader = import_extra("bed_reader", "plink", "Reading PLINK files")
        with path.open("rb") as file:
            if file.read(3) != _MAGIC:
                raise InputError(f"{path.name} is not a PLINK 1 .bed file stored SNP by SNP.")
        fam = _companion(path, ".fam", ["FID", "IID", "father", "mother", "sex", "phenotype"])
        bim = _companion(path, ".bim", ["chromosome", "id", "cm", "position", "A1", "A2"])
        count, size = len(fam), path.stat().st_size
        expected = len(_MAGIC) + len(bim) * -(-count // 4)
        if size != expected:
            raise InputError(
                f"{path.name} has {size} bytes, but the {count} people of its .fam and the "
                f"{len(bim)} SNPs of its .bim need {expected}. It is truncated, or the three files "
                "do not belong together."
            )
        bim["chromosome"] = bim.chromosome.str.upper().str.removeprefix("CHR")
        self._fam, self._bim = fam, bim.drop(columns="cm")
        used, self._left_out = _usable(bim, path.name)
        super().__init__(path, count, np.array(_snp_names(bim))[used].tolist(), np.int8)
        self._columns = np.flatnonzero(used)
        self.index = pd.Index(fam.IID if fam.IID.is_unique else fam.FID + " " + fam.IID, name=None)
        self._bed = bed_reader.open_bed(path, iid_count=count, sid_count=len(bim))
        self._forget_means()

    @property
    def people(self) -> pd.DataFrame:
        """Each row's FID and IID."""
        return self._fam.iloc[self._rows, :2]

    @property
    def snps(self) -> pd.DataFrame:
        """Each column's chromosome, id, position, A1 and A2, as text."""
        return self._bim.iloc[self._columns].reset_index(drop=True)

    def _forget_means(self) -> None:
        self._means = np.zeros(self.shape[1])
        self._gaps = np.full(self.shape[1], -1)  # missing calls, or -1 before the SNP is read

    def take(self, positions: np.ndarray, axis: int = 0) -> Self:
        """The same file, with only the people or SNPs at these positions."""
        taken = super().take(positions, axis)
        taken._forget_means()
        return taken

    @property
    def missing_calls(self) -> int:
        """How many genotypes are missing."""
        self._read_through()
        return int(self._gaps.sum())

    @property
    def means(self) -> np.ndarray:
        """Each SNP's mean count."""
        self._read_through()
        return self._means

    def _read_through(self) -> None:
        if (self._gaps < 0).any():
            step = max(1, _SCAN_ENTRIES // self.shape[0])
            for start in self._shown(range(0, self.shape[1], step), self.shape[1], step):
                self._whole_snps(slice(start, start + step))

    @property
    def notes(self) -> list[str]:
        """The counts of SNPs that were left out, and of missing calls, if there are any."""
        count = self.missing_calls
        share = count / (self.shape[0] * self.shape[1])
        filled = f"{count} missing calls ({share:.2%}) took their SNP's mean."
        return self._left_out + [filled] * bool(count)

    def _whole_snps(self, columns: slice) -> np.ndarray:
        """Reads the SNPs for everyone, and records their means and missing calls."""
        calls = self._bed.read((self._rows, self._columns[columns]), dtype="int8", order="F")
        if (self._gaps[columns] < 0).any():
            (gappy,), gaps = np.nonzero(calls.min(axis=0) == _NO_CALL), self._gaps[columns]
            gaps[:] = 0
            gaps[gappy] = np.count_nonzero(calls.T[gappy] == _NO_CALL, axis=1)
            totals = calls.sum(axis=0, dtype=np.int32) - _NO_CALL * gaps
            self._means[columns] = totals / np.maximum(len(calls) - gaps, 1)
        return calls

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        if rows == slice(None):
            calls = self._whole_snps(columns)
            complete = not self._gaps[columns].any()
        else:
            complete = self.missing_calls == 0
            calls = self._bed.read((self._rows[rows], self._columns[columns]), "int8", order="C")
        return calls if complete else np.where(calls == _NO_CALL, self._means[columns], calls)

    def calls(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The counts at these positions, with NaN for a missing call."""
        return self._bed.read((self._rows[rows], self._columns[columns]), "float64", order="C")

    @property
    def own_columns(self) -> Sequence[str]:
        """Those of the .fam file."""
        return "sex", "phenotype"

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        """The .fam file's IDs, sex and phenotype. A sex of 0 is unknown."""
        fam = self._fam.iloc[self._rows]
        sex, trait = (pd.Series(pd.to_numeric(fam[x], errors="coerce")) for x in self.own_columns)
        return self.people.assign(sex=sex.where(sex.isin([1, 2])), phenotype=trait)


def _usable(bim: pd.DataFrame, name: str) -> tuple[np.ndarray, list[str]]:
    """Which SNPs are on autosomes and not marked by a negative position; and notes on the rest."""
    numbers = pd.Series(pd.to_numeric(bim.chromosome, errors="coerce"))
    sexed = bim.chromosome.isin(_NOT_AUTOSOMES)
    if not numbers.max() > _THEIR_NUMBERS[-1]:
        sexed |= numbers.isin(_THEIR_NUMBERS)
    marked = bim.position.str.startswith("-") & ~sexed
    reasons = {"on X, Y or MT (23 to 26)": sexed.sum(), "at negative positions": marked.sum()}
    notes = [f"Left out {count:,} SNPs {reason}." for reason, count in reasons.items() if count]
    if (sexed | marked).all():
        raise InputError(f"{name} has no SNP to use. {' '.join(notes)}")
    return ~(sexed | marked).to_numpy(), notes


def _companion(path: Path, suffix: str, names: list[str]) -> pd.DataFrame:
    companion = path.with_suffix(suffix)
    if not companion.is_file() or companion.stat().st_size == 0:
        raise InputError(f"{path.name} needs {companion.name} beside it, which is absent or empty.")
    with file_errors(companion, library=True):
        frame = pd.read_csv(companion, sep=r"\s+", header=None, dtype=str, keep_default_na=False)
    if frame.shape[1] < len(names) or (frame.iloc[:, len(names) - 1] == "").any():
        raise InputError(
            f"Each line of {companion.name} needs {len(names)} fields, but some lack them."
        )
    return frame.iloc[:, : len(names)].set_axis(names, axis=1)


def _snp_names(bim: pd.DataFrame) -> list[str]:
    """The SNPs' IDs. One that repeats, as `.` does, also gets its line in the .bim file."""
    ids = bim["id"].tolist()
    counts = Counter(ids)
    return [name if counts[name] == 1 else f"{name}#{line}" for line, name in enumerate(ids, 1)]
