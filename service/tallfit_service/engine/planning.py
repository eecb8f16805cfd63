"""Reading the footers that a plan needs: here if they are few, and else on the workers."""

from tallfit_service.data.footers import Footer, read_footers
from tallfit_service.data.storage import Entry
from tallfit_service.engine.cluster import Cluster
from tallfit_service.engine.schedule import Schedule
from tallfit_service.progress import Monitor

_FOOTERS_PER_TASK = 250


def footers_of(paths: list[Entry], cluster: Cluster, monitor: Monitor) -> list[Footer]:
    if len(paths) <= _FOOTERS_PER_TASK:
        return read_footers(paths)
    with Schedule(cluster, monitor.check) as schedule:
        starts = range(0, len(paths), _FOOTERS_PER_TASK)
        chunks = [paths[start : start + _FOOTERS_PER_TASK] for start in starts]
        futures = [schedule.submit(read_footers, chunk) for chunk in chunks]
        return [footer for chunk in schedule.results(futures) for footer in chunk]
