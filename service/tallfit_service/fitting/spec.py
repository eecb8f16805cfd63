"""A request to fit, checked as far as it can be without reading the data."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tallfit_service.design.formula import parse_formula
from tallfit_service.design.parser import parse_expression
from tallfit_service.errors import InvalidArgument

Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class FitSpec(BaseModel):
    """Mirrors the FitSpec message, which documents each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: list[Text] = Field(min_length=1)
    formula: Text
    where: Text | None = None
    weights: Text | None = None
    frequency: Text | None = None
    offset: Text | None = None
    missing: Literal["drop", "error"] = "drop"
    absent_columns: Literal["error", "null"] = "error"
    method: Literal["ols"] = "ols"
    memory_budget: int | None = Field(None, gt=0)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "FitSpec":
        try:
            spec = cls.model_validate(options)
        except ValidationError as error:
            fault = error.errors()[0]
            field = str(fault["loc"][0])
            raise InvalidArgument(f"{field}: {fault['msg']}.", "BAD_OPTION", field) from None
        parse_formula(spec.formula, others=lambda response: ())
        if spec.where:
            parse_expression(spec.where, "where")
        return spec
