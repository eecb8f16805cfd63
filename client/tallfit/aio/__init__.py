"""The client for asyncio: the methods of the blocking one, to be awaited."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import Any, Concatenate, Self, cast, overload

import tallfit
from tallfit.aio.threads import Interruptible, Operation
from tallfit.connection import Connection
from tallfit.submission import Location

__all__ = ["Client", "Job", "Model", "connect", "local"]

type Blocking[**P, R] = Callable[Concatenate[Any, P], R]
type Awaited[**P, R] = Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]


@overload
def _awaited[**P](method: Blocking[P, tallfit.Model], waits: bool = False) -> Awaited[P, Model]: ...
@overload
def _awaited[**P](
    method: Blocking[P, tallfit.Job[Any]], waits: bool = False
) -> Awaited[P, Job]: ...
@overload
def _awaited[**P](method: Blocking[P, list[Any]], waits: bool = False) -> Awaited[P, list[Any]]: ...
@overload
def _awaited[**P, R](method: Blocking[P, R], waits: bool = False) -> Awaited[P, R]: ...
def _awaited(method: Any, waits: bool = False) -> Any:
    """Make a coroutine of a blocking method. One that `waits` may take as long as a job."""

    @functools.wraps(method)
    async def call(self: _Face[Any], *arguments: Any, **options: Any) -> Any:
        def work() -> Any:
            return _face(_loaded(method(self._blocking, *arguments, **options)))

        return await Operation(waits).run(work)

    return call


def _asked(attribute: Any) -> Awaited[[], Any]:
    """Make a coroutine of a property that asks the server each time."""
    return _awaited(attribute.fget)


class _Face[R]:
    """Attributes are those of the blocking object."""

    def __init__(self, blocking: R) -> None:
        self._blocking = blocking

    def __getattr__(self, name: str) -> Any:
        if name == "_blocking":
            raise AttributeError("The client has not started: await it, or use `async with`.")
        return getattr(self._blocking, name)

    def __repr__(self) -> str:
        return repr(self._blocking)


class Model(_Face[tallfit.Model]):
    """Attributes, such as `coefficients` and `statistics`, need no await; methods do."""

    async def load(self) -> Self:
        """Fetch every attribute. Only a listed model, or a very wide one, arrives without."""
        await Operation().run(lambda: _loaded(self._blocking).coefficients)
        return self

    adjusted_p_values = _awaited(tallfit.Model.adjusted_p_values)
    anova = _awaited(tallfit.Model.anova)
    compare = _awaited(tallfit.Model.compare)
    condition_number = _awaited(tallfit.Model.condition_number)
    confidence_intervals = _awaited(tallfit.Model.confidence_intervals)
    correlation = _awaited(tallfit.Model.correlation)
    covariance = _awaited(tallfit.Model.covariance)
    details = _awaited(tallfit.Model.details)
    drop_one = _awaited(tallfit.Model.drop_one)
    effect = _awaited(tallfit.Model.effect)
    estimate = _awaited(tallfit.Model.estimate)
    evaluate = _awaited(tallfit.Model.evaluate, waits=True)
    export = _awaited(tallfit.Model.export)
    group = _awaited(tallfit.Model.group)
    plan_refit = _awaited(tallfit.Model.plan_refit)
    plot = _awaited(tallfit.Model.plot, waits=True)
    predict = _awaited(tallfit.Model.predict)
    refit = _awaited(tallfit.Model.refit, waits=True)
    report = _awaited(tallfit.Model.report, waits=True)
    score = _awaited(tallfit.Model.score, waits=True)
    standardized = _awaited(tallfit.Model.standardized)
    summary = _awaited(tallfit.Model.summary)
    table = _awaited(tallfit.Model.table)
    test = _awaited(tallfit.Model.test)
    to_sql = _awaited(tallfit.Model.to_sql)
    vif = _awaited(tallfit.Model.vif)

    def _repr_html_(self) -> str | None:
        return self._blocking._repr_html_()


class Job(_Face[tallfit.Job[Any]]):
    """What changes is asked for, as in `await job.state()`."""

    attend = _awaited(tallfit.Job.attend, waits=True)
    cancel = _awaited(tallfit.Job.cancel)
    done = _asked(tallfit.Job.done)
    error = _asked(tallfit.Job.error)
    files_read = _asked(tallfit.Job.files_read)
    files_reused = _asked(tallfit.Job.files_reused)
    progress = _asked(tallfit.Job.progress)
    state = _asked(tallfit.Job.state)
    wait = _awaited(tallfit.Job.wait, waits=True)

    async def watch(self, timeout: float | None = None) -> AsyncIterator[tallfit.Progress]:
        """Yield the job's progress as it changes, until the job is done."""
        operation, updates = Operation(waits=True), self._blocking.watch(timeout)
        try:
            while (update := await operation.run(lambda: next(updates, None))) is not None:
                yield update
        finally:
            operation.interrupt()

    def _repr_html_(self) -> str:
        return self._blocking._repr_html_()


class Client(_Face[tallfit.Client]):
    """Await it, and later `close` it; or use it in an `async with` block."""

    def __init__(self, start: Callable[[], tallfit.Client]) -> None:
        self._start = start

    def __repr__(self) -> str:
        return super().__repr__() if "_blocking" in vars(self) else "<Client, not started>"

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if "_blocking" not in vars(self):
            await Operation().run(self._open)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> Self:
        self._blocking = tallfit.Client(cast(Connection, Interruptible(self._start()._connection)))
        return self

    close = _awaited(tallfit.Client.close, waits=True)
    delete_model = _awaited(tallfit.Client.delete_model)
    describe = _awaited(tallfit.Client.describe)
    fit = _awaited(tallfit.Client.fit, waits=True)
    get_job = _awaited(tallfit.Client.get_job)
    get_model = _awaited(tallfit.Client.get_model)
    import_model = _awaited(tallfit.Client.import_model)
    list_jobs = _awaited(tallfit.Client.list_jobs)
    list_models = _awaited(tallfit.Client.list_models)
    list_revisions = _awaited(tallfit.Client.list_revisions)
    plan = _awaited(tallfit.Client.plan)
    predict = _awaited(tallfit.Client.predict)
    rollback_alias = _awaited(tallfit.Client.rollback_alias)
    set_alias = _awaited(tallfit.Client.set_alias)
    submit = _awaited(tallfit.Client.submit)
    submit_evaluation = _awaited(tallfit.Client.submit_evaluation)
    submit_refit = _awaited(tallfit.Client.submit_refit)
    submit_score = _awaited(tallfit.Client.submit_score)
    upload = _awaited(tallfit.Client.upload)


def connect(address: str, token: str | None = None, **settings: Any) -> Client:
    """As `tallfit.connect`. The result is ready for use, awaited or not."""
    return Client(functools.partial(tallfit.connect, address, token, **settings))._open()


def local(home: Location | None = None, workers: int | None = None) -> Client:
    """As `tallfit.local`. The server starts when the result is awaited or entered."""
    return Client(functools.partial(tallfit.local, home, workers))


def _loaded[R](result: R) -> R:
    """Fetch a model's attributes now, while off the event loop."""
    if isinstance(result, tallfit.Model):
        result._preload()
        _ = result.groups
        if result.chosen_step is not None:
            _ = result.path
    return result


def _face(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_face, result))
    if isinstance(result, tallfit.Job):
        return Job(result)
    return Model(result) if isinstance(result, tallfit.Model) else result
