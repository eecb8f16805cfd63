"""Handlers of ModelService."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain

import numpy as np
from google.protobuf.empty_pb2 import Empty
from grpc import ServicerContext

from tallfit.messages import build, to_dict
from tallfit.v1 import models_pb2 as pb
from tallfit_service.errors import InvalidArgument
from tallfit_service.model.comparison import compare
from tallfit_service.model.contrasts import Estimates
from tallfit_service.model.grouped import open_model
from tallfit_service.model.model import Model
from tallfit_service.model.tables import Table
from tallfit_service.rpc import paging
from tallfit_service.store.catalog import Catalog
from tallfit_service.store.models import Revision

COEFFICIENTS_A_MESSAGE = 16_384
NUMBERS_A_MESSAGE = paging.TARGET_BYTES // 8
COVARIANCES_A_BLOCK = 4 << 20  # computed together, as each block reads the whole factor


class ModelService:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._store = catalog, catalog.store

    def GetModel(self, request: pb.GetModelRequest, context: ServicerContext) -> pb.Model:
        name, slash, group = request.name.partition("/")
        revision = self._store.get(name)
        reply = _revision(revision)
        loaded = self._catalog.load(revision.reference + slash + group, "name")
        reply.details.CopyFrom(_details(loaded.model))
        if slash:
            reply.group = group
        return reply

    def ListModels(
        self, request: pb.ListModelsRequest, context: ServicerContext
    ) -> pb.ListModelsResponse:
        fetch = partial(self._store.newest, after=request.page_token)
        models, token = paging.page(request, fetch, _revision, lambda found: found.model)
        return pb.ListModelsResponse(models=models, next_page_token=token)

    def ListModelRevisions(
        self, request: pb.ListModelRevisionsRequest, context: ServicerContext
    ) -> pb.ListModelRevisionsResponse:
        fetch = partial(self._store.history, request.name, before=paging.numeric_token(request))
        models, token = paging.page(request, fetch, _revision, lambda found: found.number)
        return pb.ListModelRevisionsResponse(models=models, next_page_token=token)

    def DeleteModel(self, request: pb.DeleteModelRequest, context: ServicerContext) -> Empty:
        self._store.delete(request.name)
        self._catalog.refresh()
        return Empty()

    def SetAlias(self, request: pb.SetAliasRequest, context: ServicerContext) -> pb.Model:
        revision = self._store.set_alias(request.name, request.alias)
        self._catalog.refresh()
        return _revision(revision)

    def RollBackAlias(self, request: pb.RollBackAliasRequest, context: ServicerContext) -> pb.Model:
        revision = self._store.roll_back(request.name)
        self._catalog.refresh()
        return _revision(revision)

    def ExportModel(
        self, request: pb.ExportModelRequest, context: ServicerContext
    ) -> Iterator[pb.ModelFileChunk]:
        if "/" in request.model:
            message = "A file holds all of a model's groups; export it without naming one."
            raise InvalidArgument(message, "BAD_OPTION", "model")
        from tallfit_service.model import archive

        revision = self._store.get(request.model, "model")
        stored = self._catalog.load(revision.reference).model.stored
        for data in archive.write(archive.Archive(revision.model, revision.spec, stored)):
            yield pb.ModelFileChunk(model=revision.reference, data=data)

    def ImportModel(
        self, requests: Iterator[pb.ImportModelRequest], context: ServicerContext
    ) -> pb.Model:
        from tallfit_service.model import archive

        first = next(requests, pb.ImportModelRequest())
        found = archive.read(request.data for request in chain([first], requests))
        with archive.refusing():  # what no message can hold would fail every listing
            model = open_model(found.artifact)
            build(pb.Model, {"spec": found.spec})
            build(pb.Path, {"steps": model.path() if model.chosen_step is not None else None})
            if _details(model).ByteSize() + len(str(found.spec)) > paging.LIMIT_BYTES // 2:
                raise ValueError("its description is too long")
        revision = self._store.add(first.model or found.name, found.artifact, found.spec)
        self._catalog.refresh()
        return _revision(revision)

    def ExportSql(
        self, request: pb.ExportSqlRequest, context: ServicerContext
    ) -> Iterator[pb.SqlChunk]:
        from tallfit_service.model.sql.statement import SqlOptions, to_sql

        loaded = self._catalog.load(request.model)
        text = to_sql(loaded.model, SqlOptions(**to_dict(request.options)))
        step = paging.TARGET_BYTES // 4  # a character takes up to four bytes
        for start in range(0, len(text), step):
            yield pb.SqlChunk(model=loaded.reference, text=text[start : start + step])

    def StreamCoefficients(
        self, request: pb.StreamCoefficientsRequest, context: ServicerContext
    ) -> Iterator[pb.Coefficients]:
        loaded = self._catalog.load(request.model)
        count = loaded.model.coefficient_count
        options = {name: value for name, value in to_dict(request).items() if name != "model"}

        def encode(start: int, stop: int) -> pb.Coefficients:
            return _estimates(loaded.reference, loaded.model.coefficients(start, stop, **options))

        for start in range(0, count, COEFFICIENTS_A_MESSAGE):
            yield from paging.pieces(start, min(start + COEFFICIENTS_A_MESSAGE, count), encode)

    def StreamCovariance(
        self, request: pb.StreamCovarianceRequest, context: ServicerContext
    ) -> Iterator[pb.CovarianceBlock]:
        loaded = self._catalog.load(request.model)
        count = loaded.model.coefficient_count
        rows = max(1, COVARIANCES_A_BLOCK // max(count, 1))
        for row in range(0, count, rows):
            block = loaded.model.covariance(row, min(row + rows, count)).ravel()
            for start in range(0, len(block), NUMBERS_A_MESSAGE):
                values = block[start : start + NUMBERS_A_MESSAGE].tolist()
                yield pb.CovarianceBlock(model=loaded.reference, values=values)

    def GetPath(self, request: pb.GetPathRequest, context: ServicerContext) -> pb.Path:
        loaded = self._catalog.load(request.model)
        return build(pb.Path, {"model": loaded.reference, "steps": loaded.model.path()})

    def StreamTable(
        self, request: pb.StreamTableRequest, context: ServicerContext
    ) -> Iterator[pb.Table]:
        loaded = self._catalog.load(request.model)
        return table_pages(loaded.reference, loaded.model.table(request.name))

    def TestHypotheses(
        self, request: pb.TestHypothesesRequest, context: ServicerContext
    ) -> pb.TestHypothesesResponse:
        loaded = self._catalog.load(request.model)
        test = loaded.model.test(list(request.hypotheses), list(request.terms))
        return build(pb.TestHypothesesResponse, {"model": loaded.reference, **asdict(test)})

    def EstimateCombinations(
        self, request: pb.EstimateCombinationsRequest, context: ServicerContext
    ) -> pb.Coefficients:
        loaded = self._catalog.load(request.model)
        found = loaded.model.combinations(list(request.combinations), _level(request))
        return _estimates(loaded.reference, found)

    def EstimateEffects(
        self, request: pb.EstimateEffectsRequest, context: ServicerContext
    ) -> pb.Effects:
        loaded = self._catalog.load(request.model)
        found = loaded.model.effect(request.term, request.relative, _level(request))
        return pb.Effects(
            reference=found.reference, levels=_estimates(loaded.reference, found.levels)
        )

    def CompareModels(
        self, request: pb.CompareModelsRequest, context: ServicerContext
    ) -> pb.Comparison:
        a, b = self._catalog.load(request.model), self._catalog.load(request.other, "other")
        return build(pb.Comparison, asdict(compare(a.model, b.model)))

    def GetConditioning(
        self, request: pb.GetConditioningRequest, context: ServicerContext
    ) -> pb.Conditioning:
        loaded = self._catalog.load(request.model)
        number = loaded.model.collinearity.condition_number()
        return pb.Conditioning(model=loaded.reference, condition_number=number)

    def GetAnova(self, request: pb.GetAnovaRequest, context: ServicerContext) -> pb.Anova:
        loaded = self._catalog.load(request.model)
        rows = [asdict(row) for row in loaded.model.anova(request.drop_one)]
        return build(pb.Anova, {"model": loaded.reference, "rows": rows})


def table_pages(reference: str, table: Table) -> Iterator[pb.Table]:
    def encode(start: int, stop: int) -> pb.Table:
        reply = pb.Table(model=reference)
        for name, values in table.items():
            column = reply.columns.add(name=name)
            if isinstance(values, np.ndarray):
                numbers = column.numbers if values.dtype.kind == "f" else column.integers
                numbers.extend(values[start:stop].tolist())
            else:
                column.texts.extend(values[start:stop])
        return reply

    count, step = len(next(iter(table.values()))), max(NUMBERS_A_MESSAGE // len(table), 1)
    for start in range(0, max(count, 1), step):
        yield from paging.pieces(start, min(start + step, count), encode)


def _revision(revision: Revision) -> pb.Model:
    names = ("aliases", "spec", "job", "create_time", "version", "previous")
    fields = {name: getattr(revision, name, None) for name in names}
    return build(pb.Model, {"name": revision.model, "revision": revision.number, **fields})


def _details(model: Model) -> pb.ModelDetails:
    """Each field comes from the model's attribute of the same name."""
    fields = {
        name: getattr(model, name, None) for name in pb.ModelDetails.DESCRIPTOR.fields_by_name
    }
    fields["notices"] = [asdict(notice) for notice in model.notices]
    for field in ("inputs", "unused_inputs"):
        fields[field] = [
            {"name": name, "kind": kind} for name, kind in getattr(model, field).items()
        ]
    return build(pb.ModelDetails, fields)


def _level(request: pb.EstimateCombinationsRequest | pb.EstimateEffectsRequest) -> float:
    return request.level if request.HasField("level") else 0.95


def _estimates(reference: str, table: Estimates) -> pb.Coefficients:
    reply = pb.Coefficients(model=reference, names=table.names)
    for column in ("estimates", "standard_errors", "statistics", "p_values", "lower", "upper"):
        if (values := getattr(table, column)) is not None:
            getattr(reply, column).extend(values.tolist())
    return reply
