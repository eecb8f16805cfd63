"""Handlers of PredictionService."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from grpc import ServicerContext

from tallfit.messages import to_dict
from tallfit.v1 import predictions_pb2 as pb
from tallfit_service.design.rows import Rows
from tallfit_service.errors import InvalidArgument, ResourceExhausted
from tallfit_service.model.model import Model
from tallfit_service.model.predict import Predictions, PredictOptions
from tallfit_service.rpc import paging, rows
from tallfit_service.store.catalog import Catalog

SLICE_CELLS = 1 << 22  # encoded at once, as one column of a request may become thousands
_DEFAULTS = PredictOptions()


class PredictionService:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def Predict(self, request: pb.PredictRequest, context: ServicerContext) -> pb.PredictResponse:
        loaded = self._catalog.load(request.model)
        parts, options = rows.decode(request, _slice_rows(loaded.model)), _options(request)
        if len(parts) == 1:
            result = _predict(loaded.model, parts[0], options, 0)
        elif sum(part.count for part in parts) > paging.LIMIT_BYTES // 8:
            raise _too_large()
        else:
            result = _joined(loaded.model, parts, options)
        encode = rows.arrow_reply if request.arrow else rows.plain_reply
        reply = encode(loaded.reference, result, 0, len(result.prediction))
        if reply.ByteSize() > paging.LIMIT_BYTES:
            raise _too_large()
        return reply

    def StreamPredict(
        self, requests: Iterator[pb.StreamPredictRequest], context: ServicerContext
    ) -> Iterator[pb.PredictResponse]:
        if (first := next(requests, None)) is None:
            return
        loaded, options = self._catalog.load(first.model), _options(first)
        answered = 0
        for request in itertools.chain([first], requests):
            if request.model not in ("", first.model):
                raise _changed("model")
            if request.HasField("options") and request.options != first.options:
                raise _changed("options")
            reply = rows.arrow_reply if request.arrow else rows.plain_reply
            for part in rows.decode(request, _slice_rows(loaded.model)):
                result = _predict(loaded.model, part, options, answered)
                answered += len(result.prediction)
                encode = functools.partial(reply, loaded.reference, result)
                yield from paging.pieces(0, len(result.prediction), encode)


def _slice_rows(model: Model) -> int:
    return SLICE_CELLS // (len(model.design.products) + len(model.design.factors) + 16)


def _predict(model: Model, part: Rows, options: PredictOptions, first_row: int) -> Predictions:
    part.first_row = first_row
    try:
        return model.predict(part, options)
    except (pa.ArrowNotImplementedError, OverflowError) as error:
        message = f"A column has a type that cannot be converted: {error}"
        raise InvalidArgument(message, "WRONG_TYPE", "rows") from None


def _joined(model: Model, parts: list[Rows], options: PredictOptions) -> Predictions:
    reasons: dict[int, str] = {}
    results, start = [], 0
    for part in parts:
        results.append(result := _predict(model, part, options, start))
        reasons |= {start + row: reason for row, reason in result.reasons.items()}
        start += len(result.prediction)
    names = ["prediction", "lower", "upper"] if options.interval else ["prediction"]
    prediction, *limits = [np.concatenate([getattr(r, name) for r in results]) for name in names]
    return Predictions(prediction, reasons, *limits)


def _too_large() -> ResourceExhausted:
    message = "The reply would be over 4 MiB. Send fewer rows, or use StreamPredict."
    return ResourceExhausted(message, "REPLY_TOO_LARGE")


def _options(request: rows.Request) -> PredictOptions:
    if request.HasField("options"):
        return _parse_options(request.options.SerializeToString())
    return _DEFAULTS


@functools.lru_cache(maxsize=64)
def _parse_options(serialized: bytes) -> PredictOptions:
    return PredictOptions(**to_dict(pb.PredictOptions.FromString(serialized)))


def _changed(field: str) -> InvalidArgument:
    message = f"A stream keeps the {field} of its first request."
    return InvalidArgument(message, "STREAM_CHANGED", field)
