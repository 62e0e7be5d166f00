"""An outcome that is seen only in some rows, as the estimators of means and effects take it."""

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.rows import Rows
from jaxmom.inference.status import Status, first_status
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Study:
    """All that is given about the rows, apart from X.

    Attributes:
        y: n. Its unobserved entries may hold anything.
        observed: n indicators, or None if NaN marks the unobserved.
        treated: n indicators, or None for a single mean.
        link: of the chance of treatment, and of the chance that y is observed.
        binary: whether y is 0 or 1.
        complete: whether every y is known to be observed.
    """

    y: Array
    observed: Array | None
    treated: Array | None
    link: Link
    binary: bool = static(default=False)
    complete: bool = static(default=False)


@pytree
class Arms:
    """The outcome in each of G arms: the treated and then the controls, or all rows as one.

    Attributes:
        members: G x n, each arm's indicator.
        seen: G x n, the indicator of being in the arm and observed.
        means: G, of the observed outcomes.
        deviations: G x n, y less that mean where it is seen, and otherwise 0.
        status: a `Status` code, which is a failure if the study cannot be used.
    """

    members: Array
    seen: Array
    means: Array
    deviations: Array
    status: Array


def split_arms(study: Study, rows: Rows) -> Arms:
    """The study's `Arms`. No unobserved value reaches a result or a derivative."""
    y, observed, members = study.y.astype(rows.dtype), study.observed, rows.counted[None]
    if observed is None:
        observed = rows.counted if study.complete else ~jnp.isnan(y)
    observed = rows.keep(observed.astype(rows.dtype))
    if study.treated is not None:
        treated = rows.keep(study.treated.astype(rows.dtype))
        members = jnp.stack([treated, rows.counted - treated])
    seen, y = members * observed[None], jnp.where(observed == 0, 0, y)
    counts = seen.sum(1)
    means = safe_divide(matmul(seen, y), counts)
    proportions = jnp.concatenate([observed, members[0], *[y] * study.binary])
    status = first_status(
        (~jnp.isfinite(means).all(), Status.NOT_FINITE),
        ((abs(proportions - 0.5) > 0.5).any(), Status.OUT_OF_RANGE),
        (counts.min() < 2, Status.NOT_IDENTIFIED),
    )
    return Arms(members, seen, means, seen * (y[None] - means[:, None]), status)


def selections(study: Study, arms: Arms, rows: Rows) -> tuple[Array, Array]:
    """Who is chosen, and among whom: any treatment first, and then being observed in each arm."""
    if study.treated is None:
        return arms.seen, arms.members
    kept = slice(0 if study.complete else None)
    return (
        jnp.concatenate([arms.members[:1], arms.seen[kept]]),
        jnp.concatenate([rows.counted[None], arms.members[kept]]),
    )


def arm_chances(chances: Array, arms: Arms) -> Array:
    """G x n, the chance of being in each arm and observed, from that of each of `selections`."""
    if len(arms.seen) == 1:
        return chances
    assigned = jnp.stack([chances[0], 1 - chances[0]])
    return assigned * chances[1:] if len(chances) > 1 else assigned
