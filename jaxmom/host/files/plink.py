"""PLINK genotypes as a block source, with phenotypes matched to people by ID."""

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
_NO_CALL, _NO_PHENOTYPE = -127, -9
_SCAN_ENTRIES = 1 << 24


class BedSource(FileSource):
    """Counts of allele A1. A missing call takes its SNP's mean among the people who are kept."""

    has_ids = True

    def __init__(self, path: Path) -> None:
        bed_reader = import_extra("bed_reader", "plink", "Reading PLINK files")
        with path.open("rb") as file:
            if file.read(3) != _MAGIC:
                raise InputError(f"{path.name} is not a PLINK 1 .bed file stored SNP by SNP.")
        self._fam = _companion(path, ".fam", ["FID", "IID", "father", "mother", "sex", "phenotype"])
        bim = _companion(path, ".bim", ["chromosome", "id", "cm", "position", "A1", "A2"])
        count, size = len(self._fam), path.stat().st_size
        expected = len(_MAGIC) + len(bim) * -(-count // 4)
        if size != expected:
            raise InputError(
                f"{path.name} has {size} bytes, but the {count} people of its .fam and the "
                f"{len(bim)} SNPs of its .bim need {expected}. It is truncated, or the three files "
                "do not belong together."
            )
        super().__init__(path, count, _snp_names(bim), np.int8)
        self._bed = bed_reader.open_bed(path, iid_count=count, sid_count=len(bim))
        self._forget_means()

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
        if (self._gaps < 0).any():
            step = max(1, _SCAN_ENTRIES // self.shape[0])
            for start in self._shown(range(0, self.shape[1], step), self.shape[1], step):
                self._whole_snps(slice(start, start + step))
        return int(self._gaps.sum())

    @property
    def notes(self) -> list[str]:
        """The count of missing calls, if there are any."""
        count = self.missing_calls
        share = count / (self.shape[0] * self.shape[1])
        return [f"{count} missing calls ({share:.2%}) took their SNP's mean."] if count else []

    def _whole_snps(self, columns: slice) -> np.ndarray:
        """Reads the SNPs for everyone, and records their means and missing calls."""
        calls = self._bed.read((self._rows, self._columns[columns]), dtype="int8", order="F")
        if (self._gaps[columns] < 0).any():
            self._gaps[columns] = 0
            (gappy,) = np.nonzero(calls.min(axis=0) == _NO_CALL)
            lines = calls.T[gappy]
            gaps = np.count_nonzero(lines == _NO_CALL, axis=1)
            totals = lines.sum(axis=1, dtype=np.int64) - _NO_CALL * gaps
            self._gaps[columns][gappy] = gaps
            self._means[columns][gappy] = totals / np.maximum(len(calls) - gaps, 1)
        return calls

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        if rows == slice(None):
            calls = self._whole_snps(columns)
            complete = not self._gaps[columns].any()
        else:
            complete = self.missing_calls == 0
            calls = self._bed.read((self._rows[rows], self._columns[columns]), "int8", order="C")
        return calls if complete else np.where(calls == _NO_CALL, self._means[columns], calls)

    @property
    def own_columns(self) -> Sequence[str]:
        """Those of the .fam file."""
        return "sex", "phenotype"

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        """The .fam file's IDs, sex and phenotype. There, 0 means unknown for a 1/2 code."""
        table = self._fam[["FID", "IID"]].copy()
        for name in self.own_columns:
            values = pd.Series(pd.to_numeric(self._fam[name], errors="coerce"))
            coded = set(values.dropna()) - {_NO_PHENOTYPE} in ({0, 1, 2}, {1, 2})
            table[name] = values.mask(values == 0) if coded or name == "sex" else values
        return table

    def by_id(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table indexed by its ID column, or by family and ID where IDs alone repeat."""
        found = {name.lstrip("#").upper(): name for name in table.columns}
        person = found.get("IID", found.get("ID"))
        if person is None:
            return table
        needs_family = "FID" in found and not (self._fam.IID.is_unique and table[person].is_unique)
        return table.set_index([found["FID"], person] if needs_family else person)

    def match(self, table: pd.DataFrame, role: str) -> pd.DataFrame:
        """A labelled table with one row for each person, and NaN for those that it lacks."""
        frame = self.by_id(table)
        index, fam = frame.index, self._fam.iloc[self._rows]
        if index.names == [None] and index.dtype.kind in "iu":
            raise InputError(
                f"The rows of {role} must be matched to the people of {self.path.name}. Give "
                "the table an IID column, or pass a plain array in the order of the .fam file."
            )
        levels = [fam[name] for name in ["FID", "IID"][-index.nlevels :]]
        for k, level in enumerate(levels):
            if index.get_level_values(k).dtype.kind in "iuf":  # 007 was read as the number 7
                numbers = pd.Series(pd.to_numeric(level, errors="coerce"))
                levels[k] = level.astype(object).where(numbers.isna(), numbers)
        people = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
        for ids, where in ((index, role), (people, "the .fam file")):
            if not ids.is_unique:
                raise InputError(
                    f"The ID {ids[ids.duplicated()].tolist()[0]!r} occurs twice in {where}. Give "
                    "each person one row, with FID and IID columns if families share IDs."
                )
        if not people.isin(index).any():
            raise InputError(
                f"No ID of {role} (such as {index.tolist()[0]!r}) is among those of "
                f"{self.path.name} (such as {people.tolist()[0]!r})."
            )
        frame = frame.reindex(people)
        # PLINK's conventions: -9 is missing, and a trait of 1s and 2s holds controls and cases.
        frame = frame.mask(frame.isin([_NO_PHENOTYPE]))
        if role != "adjust":
            for name in frame.columns:
                if set(frame[name].dropna().unique()) == {1, 2}:
                    frame[name] = frame[name].map({1: "1", 2: "2"})
        return frame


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
