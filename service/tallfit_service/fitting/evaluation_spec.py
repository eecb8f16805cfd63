"""A request to evaluate a model, checked as far as it can be without reading the data."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tallfit_service.design.parser import parse_expression
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.spec import Text, validated
from tallfit_service.model.model import Model
from tallfit_service.model.predict import PredictOptions


class EvaluationSpec(BaseModel):
    """Mirrors the EvaluationSpec message, which documents each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: list[Text] = Field(min_length=1)
    where: Text | None = None
    weights: Text | None = None
    frequency: Text | None = None
    absent_columns: Literal["error", "null"] = "error"
    unseen: Literal["error", "average"] | None = None
    step: int | None = None
    bins: int = Field(10, ge=1, le=1_000)
    residuals: bool = False

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> EvaluationSpec:
        spec = validated(cls, options)
        if spec.where:
            parse_expression(spec.where, "where")
        return spec

    def check(self, model: Model) -> None:
        """Refuse an option that this model would ignore."""
        if "bins" in self.model_fields_set and model.family != "binomial":
            raise InvalidArgument("bins applies only to a binomial model.", "BAD_OPTION", "bins")
        if self.step is not None and "by" in model.recipe.keys:  # each group has its own path
            model.check(PredictOptions(step=self.step))
        elif self.step is not None and model.chosen_step is None:
            message = f"step does not apply to a model fitted by {model.method}: it has no path."
            raise InvalidArgument(message, "BAD_OPTION", "step")
