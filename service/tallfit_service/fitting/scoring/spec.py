"""A request to score a dataset, checked as far as it can be without reading the data."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tallfit_service.design.parser import parse_expression
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.spec import Text, validated
from tallfit_service.model.model import Model
from tallfit_service.model.predict import PredictOptions


class ScoreSpec(BaseModel):
    """Mirrors the ScoreSpec message, which documents each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: list[Text] = Field(min_length=1)
    output: Text
    keys: list[Text] = Field([], max_length=1_000)
    where: Text | None = None
    overwrite: bool = False
    interval: Literal["confidence", "prediction"] | None = None
    level: float = 0.95
    unseen: Literal["error", "average"] | None = None
    scale: Literal["response", "link", "original"] | None = None
    step: int | None = None
    absent_columns: Literal["error", "null"] = "error"

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> ScoreSpec:
        spec = validated(cls, options)
        if spec.where:
            parse_expression(spec.where, "where")
        taken = {"prediction", "reason"}
        if spec.options.interval:
            taken |= {"lower", "upper"}
        for key in spec.keys:
            if key.casefold() in taken:  # many readers of Parquet ignore case
                message = f"With this key, the output would have two columns named {key!r}."
                raise InvalidArgument(message, "BAD_OPTION", "keys")
            taken.add(key.casefold())
        return spec

    @property
    def options(self) -> PredictOptions:
        return PredictOptions(**{f.name: getattr(self, f.name) for f in fields(PredictOptions)})

    def check(self, model: Model) -> None:
        model.check(self.options)
