"""Estimators for scikit-learn, whose penalty comes from the estimated signal and needs no tuning.

They fit only what prediction needs. For standard errors and intervals, call `jaxmom.glm`.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxmom.errors import InputError, import_extra
from jaxmom.highdim.glm.prediction.predictor import Predictor
from jaxmom.highdim.moments.seam import Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import is_wide
from jaxmom.host.data.columns import TableRecipe
from jaxmom.host.data.encoders import Encoder
from jaxmom.host.data.inputs import check_inputs
from jaxmom.host.data.parts import Data, is_frame
from jaxmom.host.data.responses import MIN_ROWS, check_response, resolve_link
from jaxmom.host.estimators.fitting import Fitting
from jaxmom.host.results.prediction import fit_predictor, predictions
from jaxmom.links import Link, LinkLike
from jaxmom.numerics.arrays import to_numpy

import_extra("sklearn", "sklearn", "jaxmom.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["MomentClassifier", "MomentRegressor"]


class _MomentEstimator(BaseEstimator):
    link: str | LinkLike
    covariance: Strategy | None
    predictor_: Predictor

    def _fit(self, X: Any, y: np.ndarray, link: Link) -> None:
        inputs = check_inputs(X, {"y": y}, dtype=np.float64)
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            encoder = Encoder(tuple(names), TableRecipe(dict.fromkeys(names)))
            inputs = dataclasses.replace(inputs, encoders={"X": encoder})
        check_response(inputs.responses["y"], link)
        X, y, asked = inputs.X, inputs.responses["y"].values, Plan(link, self.covariance)
        if self.covariance is not None or is_wide(len(X), X.shape[1], 1):
            fitting = Fitting("glm", inputs, asked)
            with fitting.computing():
                fitting.plan()
                X = fitting.prepared
                # This refuses a stated Σ that the data contradict.
                fitting.check_rows(to_numpy(X.moments(y[:, None]).row_norms))
        self.predictor_ = fit_predictor(X, y, Plan(link))
        self.signal_ = float(self.predictor_.signal)

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self, "predictor_")
        names = getattr(self, "feature_names_in_", ())
        if is_frame(X) and X.shape[1] == len(names) and set(X.columns) == set(names):
            X = X[list(names)]
        return validate_data(self, X, reset=False)


def _in_order(X: Any, y: Any) -> Any:
    """y in the order of X's rows, if both have the same labels. Other labels mean nothing here."""
    if not (is_frame(X) and hasattr(y, "iloc") and len(X) == len(y) and y.index.is_unique):
        return y
    return y.loc[X.index] if X.index.is_unique and X.index.isin(y.index).all() else y


class MomentClassifier(ClassifierMixin, _MomentEstimator):
    """Calibrated probabilities for two classes, at any number of features.

    Args:
        link: "logit", "probit", "cloglog", or your own `Link` to a probability.
        covariance: as in `jaxmom.glm`. It affects only the estimate of the signal.

    Attributes:
        classes_: the two labels.
        coef_, intercept_: 1 x p and 1, the shrunken coefficients.
        signal_: the γ² that set the shrinkage.
        predictor_: all that prediction uses.
    """

    def __init__(self, link: str | LinkLike = "logit", covariance: Strategy | None = None) -> None:
        self.link = link
        self.covariance = covariance

    def fit(self, X: Any, y: Any) -> Self:
        """Fits n x p features and n labels."""
        X, y = validate_data(self, X, _in_order(X, y), ensure_min_samples=MIN_ROWS)
        check_classification_targets(y)
        classes, coded = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise InputError(f"y holds only one class, {classes[0]}, but two are needed.")
        if len(classes) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(classes)} classes, so use "
                "sklearn.multiclass.OneVsRestClassifier(MomentClassifier())."
            )
        link = resolve_link(self.link)
        link.require_probability("a classifier")
        self._fit(X, coded, link)
        self.classes_ = classes
        self.coef_ = self.predictor_.coef[None]
        self.intercept_ = np.array([self.predictor_.intercept])
        return self

    def predict_proba(self, X: Data) -> np.ndarray:
        """The probability of each class, m x 2."""
        X = self._new_rows(X)
        second = predictions(self.predictor_, X)
        return np.column_stack([1 - second, second])

    def predict(self, X: Data) -> np.ndarray:
        """The likelier class of each row."""
        likelier = self.predict_proba(X).argmax(1)
        return self.classes_[likelier]

    def __sklearn_tags__(self) -> Any:
        tags: Any = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class MomentRegressor(RegressorMixin, _MomentEstimator):
    """The expected value of a measurement or a count, at any number of features.

    Args:
        link: "identity", "log" for counts, or any other link of `jaxmom.glm`.
        covariance: as in `jaxmom.glm`. It affects only the estimate of the signal.

    Attributes:
        coef_, intercept_: p and a scalar, the shrunken coefficients.
        signal_: the γ² that set the shrinkage.
        predictor_: all that prediction uses.
    """

    def __init__(
        self, link: str | LinkLike = "identity", covariance: Strategy | None = None
    ) -> None:
        self.link = link
        self.covariance = covariance

    def fit(self, X: Any, y: Any) -> Self:
        """Fits n x p features and n responses."""
        X, y = validate_data(self, X, _in_order(X, y), ensure_min_samples=MIN_ROWS, y_numeric=True)
        self._fit(X, y, resolve_link(self.link))
        self.coef_, self.intercept_ = self.predictor_.coef, float(self.predictor_.intercept)
        return self

    def predict(self, X: Data) -> np.ndarray:
        """E[y | X] for each row."""
        X = self._new_rows(X)
        return predictions(self.predictor_, X)
