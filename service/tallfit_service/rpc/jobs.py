"""Handlers of JobService."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message
from grpc import ServicerContext

from tallfit.messages import build, to_dict
from tallfit.v1 import jobs_pb2 as pb
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.evaluation_spec import EvaluationSpec
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.jobs.queue import JobQueue
from tallfit_service.rpc import paging, status
from tallfit_service.store.jobs import Job, Kind


class JobService:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue

    def SubmitFit(self, request: pb.SubmitFitRequest, context: ServicerContext) -> pb.Job:
        spec = FitSpec.parse(_options(request.spec))
        return _encode(self._queue.submit(spec, request.model, request.request_id))

    def SubmitEvaluation(
        self, request: pb.SubmitEvaluationRequest, context: ServicerContext
    ) -> pb.Job:
        spec = EvaluationSpec.parse(_options(request.spec))
        return _encode(self._queue.submit_evaluation(spec, request.model, request.request_id))

    def GetJob(self, request: pb.GetJobRequest, context: ServicerContext) -> pb.Job:
        return _encode(self._queue.get(request.name))

    def ListJobs(
        self, request: pb.ListJobsRequest, context: ServicerContext
    ) -> pb.ListJobsResponse:
        before = paging.numeric_token(request)
        jobs, token = paging.page(
            request, lambda limit: self._queue.newest(limit, before), _encode, lambda job: job.id
        )
        return pb.ListJobsResponse(jobs=jobs, next_page_token=token)

    def WatchJob(self, request: pb.WatchJobRequest, context: ServicerContext) -> Iterator[pb.Job]:
        return map(_encode, self._queue.watch(request.name, context.is_active))

    def CancelJob(self, request: pb.CancelJobRequest, context: ServicerContext) -> pb.Job:
        return _encode(self._queue.cancel(request.name))


def _options(spec: Message) -> dict[str, Any]:
    if spec.ByteSize() > paging.TARGET_BYTES:  # every Job and Model repeats it
        message = "The job's description is over 1 MiB. Name files by folder or by glob."
        raise InvalidArgument(message, "SPEC_TOO_LARGE", "spec")
    return to_dict(spec)


def _encode(job: Job) -> pb.Job:
    fields = {name: getattr(job, name, None) for name in pb.Job.DESCRIPTOR.fields_by_name}
    if job.kind == Kind.EVALUATION:
        fields |= {"spec": None, "evaluation_spec": job.spec, "evaluation": job.result}
    if job.error:
        fields["error"] = {
            "code": status.code_number(job.error["kind"]),
            "message": status.shorten(job.error["message"]),
            "reason": job.error["reason"],
            "field": job.error["field"],
        }
    return build(pb.Job, fields)
