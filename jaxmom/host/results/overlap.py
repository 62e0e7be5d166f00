"""The overlap of a mean or an effect, with labels."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from jaxmom.highdim.effects.overlap import Overlap


@dataclasses.dataclass(frozen=True)
class OverlapTables:
    """How well the rows that are seen stand for the others.

    Attributes:
        propensity: each row's chance of treatment or, for a mean, of being observed.
        effective_size: for each arm, how many equally weighted rows its weights are worth.
        balance: for each column, the arms' difference in standard deviations "before" and "after"
            weighting. For a mean, it is the observed rows' difference from all rows.
        effective_size_att: the same for the effect on the treated, whose balance is "after_att".
    """

    propensity: np.ndarray
    effective_size: pd.Series
    balance: pd.DataFrame
    effective_size_att: pd.Series | None = None

    @classmethod
    def of(cls, overlap: Overlap, names: Sequence[str]) -> Self:
        """Labels the core's arrays."""
        arms = ["treated", "control"] if len(overlap.effective_size) > 1 else ["observed"]
        overall, *others = (pd.Series(np.asarray(x), arms) for x in overlap.effective_size)
        columns = ["before", "after", "after_att"][: len(overlap.balance)]
        balance = pd.DataFrame(np.asarray(overlap.balance).T, pd.Index(names, name="name"), columns)
        return cls(np.asarray(overlap.propensity), overall, balance, *others)
