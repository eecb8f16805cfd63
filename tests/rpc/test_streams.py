import grpc
import pytest

from tallfit.v1.jobs_pb2 import GetJobRequest, WatchJobRequest
from tallfit.v1.jobs_pb2_grpc import JobServiceStub
from tallfit_service.rpc.server import MAX_STREAMS
from tallfit_service.store.database import Database
from tallfit_service.store.jobs import JobStore


def test_watchers_cannot_starve_other_calls(serve, tmp_path, eventually):
    JobStore(Database(tmp_path / "home"), 600).add("elsewhere", {}, "m", None)  # never ends
    with grpc.insecure_channel(serve()[1]) as channel:
        stub, request = JobServiceStub(channel), WatchJobRequest(name="elsewhere")
        watches = [stub.WatchJob(request) for _ in range(MAX_STREAMS)]
        assert all(next(watch).name == "elsewhere" for watch in watches)
        with pytest.raises(grpc.RpcError, match="too many open streams"):
            next(stub.WatchJob(request))
        assert stub.GetJob(GetJobRequest(name="elsewhere"), timeout=30).name == "elsewhere"

        def admitted():
            try:
                return next(stub.WatchJob(request)).name
            except grpc.RpcError:
                return None

        watches[0].cancel()
        assert eventually(admitted) == "elsewhere"
