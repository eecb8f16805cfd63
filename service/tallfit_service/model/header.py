"""What the header of a model may hold. Only a model from outside is checked against this."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tallfit_service.design.formula import MAX_INTERACTION, MAX_TERMS

Count = Annotated[int, Field(ge=0, lt=2**63)]
Size = Annotated[float, Field(ge=0)]
Spread = Annotated[float, Field(ge=0, le=1e154)]  # its square is finite
Word = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,64}$")]
Terms = Annotated[
    list[Annotated[list[str], Field(min_length=1, max_length=MAX_INTERACTION)]],
    Field(max_length=2 * MAX_TERMS),  # imputing adds a term for each column
]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Manifest(_Strict):
    name: str
    spec: dict[str, Any]
    header: dict[str, Any]
    arrays: list[Any]

    @model_validator(mode="after")
    def _can_be_stored(self) -> Manifest:
        json.dumps(
            [self.name, self.spec, self.header], ensure_ascii=False, allow_nan=False
        ).encode()
        return self


class _Column(_Strict):
    kind: str
    single: bool
    whole: bool
    unsigned: bool


class Recipe(_Strict):
    types: dict[str, _Column]
    response: str
    terms: Terms
    intercept: bool
    every_level: bool
    where: str | None
    weights: str | None
    frequency: str | None
    offset: str | None
    missing: Literal["drop", "error", "impute"]
    state: dict[str, list[float]]
    fills: dict[str, float]
    unpooled: dict[str, str]
    references: dict[str, str]
    also: list[str]
    absorbed: Terms
    keys: dict[str, str]
    hashed: dict[str, str]
    marks: dict[str, str]


class _Notice(_Strict):
    kind: str
    message: str


class _Unused(_Strict):
    products: list[Count]
    factors: list[Count]


class _Provenance(_Strict):
    version: str
    files: Count
    bytes: Count
    rows: Count


class _Table(_Strict):
    position: Count
    columns: list[str] = Field(min_length=1)


class _Linear(_Strict):
    level: float


class _Estimability(_Strict):
    shape: list[Count] = Field(min_length=2, max_length=2)


class _Covariance(_Strict):
    scale: Spread | None


class _Collinearity(_Strict):
    response_sd: Size
    classical: _Covariance = _Covariance(scale=None)


class _Inference(_Strict):
    df: Size | None
    sigma: Spread | None
    covariance: _Covariance
    collinearity: _Collinearity
    means: _Strict


class _Path(_Strict):
    steps: Count
    chosen: Count
    values: list[Word]


class _Function(_Strict):
    name: Literal["gaussian", "polynomial", "sigmoid", "linear"]
    sigma: float = Field(gt=0)
    degree: int = Field(ge=1, le=20)
    gamma: float
    coef0: float


class _Posterior(_Strict):
    signal: Size
    noise: Size
    intercept: Size


class _Kernel(_Strict):
    function: _Function
    posterior: _Posterior = Field(default=None)  # type: ignore[assignment]


class _Common(_Strict):
    """A section that a model lacks is left out, and never null."""

    method: Word
    family: Literal["gaussian", "binomial", "poisson", "gamma"]
    formula: str
    statistics: dict[Word, float]
    notices: list[_Notice]
    fingerprint: str
    no_inference: str | None = Field(min_length=1)
    coefficients: Count
    unused: _Unused = _Unused(products=[], factors=[])
    provenance: _Provenance | None = None
    tables: dict[Word, _Table] = {}
    design: Any  # a Recipe, checked once for all groups


class Grouped(_Common):
    groups: _Strict


class Single(_Common):
    linear: _Linear
    estimability: _Estimability = Field(default=None)  # type: ignore[assignment]
    inference: _Inference = Field(default=None)  # type: ignore[assignment]
    path: _Path = Field(default=None)  # type: ignore[assignment]
    kernel: _Kernel = Field(default=None)  # type: ignore[assignment]
    noise: dict[str, Any] = {}
