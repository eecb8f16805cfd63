"""Handlers of PredictionService."""

import functools
import itertools
from collections.abc import Iterator

from grpc import ServicerContext

from tallfit.messages import to_dict
from tallfit.v1 import predictions_pb2 as pb
from tallfit_service.errors import InvalidArgument, ResourceExhausted
from tallfit_service.model.predict import PredictOptions
from tallfit_service.rpc import paging, rows
from tallfit_service.store.catalog import Catalog

_DEFAULTS = PredictOptions()


class PredictionService:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def Predict(self, request: pb.PredictRequest, context: ServicerContext) -> pb.PredictResponse:
        loaded = self._catalog.load(request.model)
        result = loaded.model.predict(rows.decode(request), _options(request))
        encode = rows.arrow_reply if request.arrow else rows.plain_reply
        reply = encode(loaded.reference, result, 0, len(result.prediction))
        if reply.ByteSize() > paging.LIMIT_BYTES:
            message = "The reply would be over 4 MiB. Send fewer rows, or use StreamPredict."
            raise ResourceExhausted(message, "REPLY_TOO_LARGE")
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
            given = rows.decode(request)
            given.first_row, answered = answered, answered + given.count
            result = loaded.model.predict(given, options)
            reply = rows.arrow_reply if request.arrow else rows.plain_reply
            encode = functools.partial(reply, loaded.reference, result)
            yield from paging.pieces(0, len(result.prediction), encode)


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
