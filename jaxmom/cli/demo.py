"""`jaxmom demo`: the main job on the bundled data, beside maximum likelihood."""

import click

import jaxmom as jm

_MAIN_EFFECTS = ("sex", "race", "age", "school", "wt71", "smokeintensity", "smokeyrs")


@click.command(short_help="Fit the bundled example, beside maximum likelihood.")
def demo() -> None:
    """Fit quitting smoking on 194 covariates, beside maximum likelihood."""
    from jaxmom.host.results.rendering import summary
    from jaxmom.host.results.tables import table

    data = jm.datasets.nhefs(interactions=True)
    X = data.drop(columns=list(jm.datasets.NHEFS_OUTCOMES))
    fit = jm.glm(X, data.qsmk)
    click.echo("Who quits smoking? NHEFS: 19 covariates, with their squares and products.\n")
    click.echo(fit.summary(max_rows=8))

    try:
        likelihood = jm.glm(X, data.qsmk, method="score")
    except jm.EstimationError:
        click.echo("\nThe logistic maximum likelihood estimate does not exist on these data.")
        return
    plug_in = (X.to_numpy() @ likelihood.coef.value).var()
    ours = {"signal": fit.signal} | {name: fit.coef[name] for name in _MAIN_EFFECTS}
    theirs = [plug_in, *(likelihood.coef[name].value for name in _MAIN_EFFECTS)]
    note = (
        "The likelihood's signal is the variance of its fitted index, which counts the noise in "
        f"{X.shape[1]} coefficients as signal: here {plug_in / fit.signal.value:.1f} times ours."
    )
    rows = table("", ours).with_columns(maximum_likelihood=theirs)
    click.echo("\n" + summary("Beside logistic maximum likelihood", {}, [rows], [note]))
