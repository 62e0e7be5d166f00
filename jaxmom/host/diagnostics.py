"""What the design looks like, in numbers and in plain words."""

import dataclasses

import numpy as np

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.covariance.known import Known, KnownDesign
from jaxmom.highdim.covariance.spectral import SpectralDesign
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.host.data.inputs import locate_non_finite
from jaxmom.host.estimators.fitting import Prepared
from jaxmom.host.stated_covariance import check_scale
from jaxmom.numerics.arrays import to_numpy

# A variance of r² below this changes the signal by about 1%.
_NEGLIGIBLE_TAILS = 0.05


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """Facts about X that decide whether a method suits it. None where a strategy cannot tell.

    Attributes:
        n, p: X's shape.
        rank: how many columns are independent.
        left_out: the names of the constant or collinear columns.
        row_norms: each standardised row's squared length, over their mean.
        row_norm_spread: the standard deviation of those, beyond what normal rows would show.
        heavy_tails: whether that spread is large enough to matter.
        leverage: each row's leverage.
        uneven: whether the leverages vary far more than those of normal rows would.
        conditioning: the largest variance inflation factor or, under `Spectral`, the largest
            eigenvalue of the Gram matrix over their mean.
        stated_scale, stated_shape: how the data compare with a stated Σ. Both are 1 if it is right.
        dominant: the columns that are not normal and carry much of the index, with their shares.
    """

    n: int
    p: int
    rank: int | None
    left_out: tuple[str, ...]
    row_norms: np.ndarray = dataclasses.field(repr=False)
    row_norm_spread: float
    heavy_tails: bool
    leverage: np.ndarray | None = dataclasses.field(repr=False)
    uneven: bool
    conditioning: float | None
    stated_scale: float | None
    stated_shape: float | None
    dominant: dict[str, float] | None = None

    @property
    def max_leverage(self) -> float | None:
        """The largest leverage. A row of leverage 1 is fitted exactly."""
        return None if self.leverage is None else float(self.leverage.max())

    @property
    def looks_normal(self) -> bool:
        """Whether the rows' lengths and leverages are about those of normal rows."""
        return not (self.heavy_tails or self.uneven)

    def describe(self) -> list[str]:
        """A sentence for each diagnostic."""
        tails = "heavy-tailed" if self.heavy_tails else "about as even in length as normal rows"
        lines = [f"The rows are {tails} (row-norm spread {self.row_norm_spread:.2f})."]
        if self.leverage is not None:
            exact = int((self.leverage > 0.99).sum())
            lines.append(
                f"Leverage is {self.leverage.mean():.2g} on average and {self.max_leverage:.2g} at "
                "most" + (f"; {exact} of the rows are fitted almost exactly." if exact else ".")
            )
        if self.uneven:
            lines.append(
                "It is far more uneven than in normal rows, so the index may not be normal."
            )
        if self.conditioning is not None and self.leverage is not None:
            wide = ", so some coefficients are poorly determined" if self.conditioning > 100 else ""
            lines.append(
                f"Conditioning: correlation between columns inflates a coefficient's variance up "
                f"to {self.conditioning:.3g} times{wide}."
            )
        elif self.conditioning is not None:
            lines.append(
                f"Conditioning: the top eigenvalue is {self.conditioning:.3g} times the mean."
            )
        if self.stated_scale is not None:
            lines.append(
                f"The data agree with the stated Σ (scale {self.stated_scale:.2f} and shape "
                f"{self.stated_shape:.2f}, where 1 is exact)."
            )
        if self.dominant is not None:
            shares = ", ".join(f"{name} ({share:.0%})" for name, share in self.dominant.items())
            lines.append(
                f"Not normal, and carrying much of the index: {shares}."
                if shares
                else "No non-normal covariate dominates the index."
            )
        if self.left_out:
            shown = ", ".join(self.left_out[:12])
            more = f" and {len(self.left_out) - 12} more" if len(self.left_out) > 12 else ""
            lines.append(f"Left out as constant or collinear: {shown}{more}.")
        return lines


def diagnose(prepared: Prepared, row_norms: RowNorms) -> Diagnostics:
    """Describes X, and refuses one that is not finite, or that contradicts a stated Σ.

    Args:
        prepared: the design.
        row_norms: from any `Moments` of it, or from a `FullSampleDesign` itself.
    """
    design, inputs, norms = prepared.design, prepared.inputs, to_numpy(row_norms)
    n, p = inputs.X.shape
    if not np.isfinite(norms.squared).all():
        locate_non_finite(inputs)
    rank = leverage = conditioning = None
    uneven = False
    kept = np.asarray(getattr(design, "kept", np.ones(p, bool)))
    if isinstance(design, FullSampleDesign | KnownDesign):
        root = np.asarray(design.precision.root)
        kept = (root if root.ndim == 1 else root.diagonal()) != 0
    if not kept.any():
        raise InputError("Every column of X is constant, or collinear with the fixed covariates.")
    if isinstance(design, FullSampleDesign):
        root, rank = np.asarray(design.precision.root), int(kept.sum())
        leverage = np.asarray(design.leverage).clip(0, 1)
        uneven = _is_uneven(leverage, np.asarray(design.basis), rank)
        conditioning = float(
            (np.einsum("ij,ij->j", root, root) * np.asarray(design.variances)).max()
        )
    if isinstance(design, SpectralDesign):
        rank, conditioning = int(design.rank), float(np.asarray(design.eigenvalues)[-1])
    scale = check_scale(norms) if isinstance(prepared.strategy, Known) else None

    excess, dimension = float(norms.radius_variance()), float(norms.dimension)
    # The standard error of a chi-square's relative variance.
    noise = 2 / dimension * np.sqrt((2 + 12 / dimension) / n)
    return Diagnostics(
        n=n,
        p=p,
        rank=rank,
        left_out=tuple(inputs.names[j] for j in np.flatnonzero(~kept)),
        row_norms=np.asarray(norms.squared / norms.squared.mean()),
        row_norm_spread=max(excess, 0) ** 0.5,
        heavy_tails=bool(excess > max(_NEGLIGIBLE_TAILS, 3 * noise)),
        leverage=leverage,
        uneven=uneven,
        conditioning=conditioning,
        stated_scale=scale,
        stated_shape=prepared.shape_ratio,
    )


def _is_uneven(leverage: np.ndarray, basis: np.ndarray, rank: int) -> bool:
    # For normal rows, X's share of what the basis leaves is Beta(p/2, (n − c − p)/2).
    (n, c), fixed = basis.shape, np.einsum("ij,ij->i", basis, basis) / len(basis)
    share, mean = (leverage - fixed) / np.maximum(1 - fixed, 1e-9), rank / (n - c)
    expected = 2 * mean * (1 - mean) / (n - c + 2)
    return bool(share.var() > expected * (1.25 + 4 * np.sqrt((2 + 12 / rank) / n)))
