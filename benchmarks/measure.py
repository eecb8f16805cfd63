"""What every benchmark measures with: clocks, memory, the decode floor and a verdict."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil


class PeakMemory:
    """Resident memory of this process and all below it, in GB."""

    def __enter__(self):
        self.value, self._stop = 0.0, threading.Event()
        self._tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
        self._look()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._stop.set()

    def _look(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.value = max(self.value, sum(p.memory_info().rss for p in self._tree) / 1e9)

    def _watch(self):
        while not self._stop.wait(0.02):
            self._look()


def timed(call):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def times_of(call):
    """Time a call at least three times and for three seconds, but stop after 16 seconds.

    A machine's speed comes and goes, and a few runs of a short job may all miss it.
    """
    times = []
    while (len(times) < 3 or sum(times) < 3) and sum(times) < 16:
        times.append(timed(call)[0])
    return times


def best_of(repeats, call):
    return min(timed(call)[0] for _ in range(repeats))


def into_page_cache(files):
    buffer = bytearray(1 << 20)
    for path in files:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def decode_seconds(files, columns):
    """Read the used columns with pyarrow on all cores, and do nothing with them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = pq.read_metadata(files[0]).row_group(0)
    chunks = map(first.column, range(first.num_columns))
    coded = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    ]
    by_columns = len(files) < pa.cpu_count()

    def read(path):
        file = pq.ParquetFile(path, read_dictionary=coded, pre_buffer=False, buffer_size=1 << 16)
        for _ in file.iter_batches(1 << 16, columns=columns, use_threads=by_columns):
            pass

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return min(times_of(lambda: list(pool.map(read, files))))


def report(checks: dict[str, bool]) -> bool:
    """Print each claim with whether it holds; say whether all do."""
    for claim, holds in checks.items():
        print(f"  {'ok    ' if holds else 'MISSED'} {claim}", flush=True)
    return all(checks.values())
