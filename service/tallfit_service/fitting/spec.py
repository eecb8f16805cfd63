"""A request to fit, checked as far as it can be without reading the data."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tallfit_service.design.formula import parse_formula
from tallfit_service.design.parser import parse_expression
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.methods import (
    METHODS,
    STEP_OPTIONS,
    check_options,
    for_folds_alone,
)

Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]

MAX_FOLDS = 100
MAX_PENALTIES = 1_000


def validated[M: BaseModel](kind: type[M], options: Mapping[str, Any]) -> M:
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        fault = error.errors()[0]
        field = str(fault["loc"][0])
        raise InvalidArgument(f"{field}: {fault['msg']}.", "BAD_OPTION", field) from None


class FitSpec(BaseModel):
    """Mirrors the FitSpec message, which documents each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: list[Text] = Field(min_length=1)
    formula: Text
    where: Text | None = None
    weights: Text | None = None
    frequency: Text | None = None
    offset: Text | None = None
    exposure: Text | None = None
    missing: Literal["drop", "error", "impute"] = "drop"
    absent_columns: Literal["error", "null"] = "error"
    by: Text | None = None

    method: str = "ols"
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian"
    route: Literal["gram", "chunked"] | None = None
    memory_budget: Count | None = None
    cache: bool = True
    resurvey: bool = False
    smearing: bool = True
    anova: bool | None = None
    max_iterations: Count | None = None

    covariance: Literal["classical", "hc0", "hc1", "hc2", "hc3"] | None = None
    cluster: list[Text] = Field([], max_length=2)
    variance: Text | None = None
    diagnose: bool = False
    inference: Share | None = None

    penalty: NonNegative | None = None
    penalties: list[NonNegative] = Field([], max_length=MAX_PENALTIES)
    bound: Positive | None = None
    l1_ratio: list[Annotated[float, Field(ge=0, le=1)]] = Field([0.5], max_length=20)
    gamma: Positive | None = None
    q: Positive | None = None
    group_norm: Literal["l2", "linf"] = "l2"
    penalty_factors: dict[str, NonNegative] = {}
    signs: dict[str, Literal["positive", "negative"]] = {}
    standardize: Literal["true", "false", "numeric"] | None = None
    relax: bool = False

    folds: int = Field(10, ge=2, le=MAX_FOLDS)
    fold_column: Text | None = None
    fold_by: Text | None = None
    validation: Text | None = None
    test: Text | None = None
    seed: int = 0
    criterion: Literal["cv", "cv_1se", "aic", "bic", "cp", "gcv"] | None = None

    size: Count | None = None
    components: Count | None = None
    variant: Literal["lar", "lasso", "stagewise"] = "lasso"
    f_enter: Positive | None = None
    subsets: int = Field(1, ge=1, le=100)
    time_limit: Positive | None = None
    step_size: Positive | None = None
    screen_correlation: Share | None = None
    screen_top: Count | None = None

    kernel: Literal["gaussian", "polynomial", "sigmoid", "linear"] = "gaussian"
    sigma: Positive | None = None
    degree: int | None = Field(None, ge=1, le=20)
    coef0: float | None = None
    norm: Literal["rkhs", "coefficients"] | None = None
    centres: Count | None = None
    epsilon: NonNegative | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> FitSpec:
        spec = validated(cls, options)
        formula = parse_formula(spec.formula, others=lambda taken: ())
        if spec.where:
            parse_expression(spec.where, "where")
        check_options(spec.model_dump(exclude_unset=True), absorbs=bool(formula.absorbed))
        return spec

    @property
    def tuned_by(self) -> str | None:
        """The criterion that scores the steps of the path; None if there is no call for one."""
        method = METHODS[self.method]
        if self.criterion:
            return self.criterion
        if for_folds_alone(self.model_fields_set) or self.penalties or len(self.l1_ratio) > 1:
            return "cv"
        return None if self.model_fields_set & STEP_OPTIONS else method.criterion

    @property
    def cross_validates(self) -> bool:
        return self.tuned_by in ("cv", "cv_1se")

    @property
    def chooses_step(self) -> bool:
        """False if the request fixes the step; folds then only measure its error."""
        fixed = bool(self.model_fields_set & STEP_OPTIONS) and len(self.l1_ratio) == 1
        return self.tuned_by is not None and not fixed

    @property
    def tries_empty_model(self) -> bool:
        """It is a candidate, unless the request lists the candidates itself."""
        return self.chooses_step and not self.penalties and self.penalty is None

    @property
    def scaling(self) -> str:
        return self.standardize or METHODS[self.method].standardize
