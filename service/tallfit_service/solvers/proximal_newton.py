"""Proximal Newton steps on working sets (Lee, Sun and Saunders, 2014), for many fits at once.

One pass gives every fit's exact gradient in all columns, and those alone decide convergence.
Hessians only propose steps: neighbours on a path share one, it is kept while it serves, and if it
is too large the fits cycle through blocks of it. Ridge then takes conjugate gradients instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from tallfit_service.errors import FailedPrecondition
from tallfit_service.solvers.conjugate_gradient import conjugate_gradient
from tallfit_service.solvers.iterate import Columns, Evaluation, Hessian, Iterate
from tallfit_service.solvers.triangular import Compute
from tallfit_service.solvers.working_set import blocks_of, with_commonest, working_set

MAX_ITERATIONS = 1_000  # Newton steps, or cycles through the blocks
_SLOW = 0.15  # a step that leaves more than this share of the gap calls for a new Hessian
_FAR = 0.02  # so does a gap above this, as the step will change the rows' curvature


class Request(NamedTuple):
    """For the Hessian of some columns at a point."""

    columns: Columns
    point: np.ndarray
    used: np.ndarray


class Loss(Protocol):
    is_quadratic: bool
    entries: np.ndarray  # about how many rows each column has

    def sweep(
        self, points: Sequence[tuple[Columns, np.ndarray]], requests: Sequence[Request]
    ) -> tuple[list[Evaluation], list[Hessian]]:
        """Make one pass."""

    def products(
        self, points: Sequence[tuple[Columns, np.ndarray]], directions: np.ndarray
    ) -> np.ndarray:
        """Make one pass for each point's Hessian, in all columns, times its direction."""

    def cells(self, used: np.ndarray) -> int:
        """Return the size of these columns' Hessian."""

    def report(self, active: int, gap: float) -> None: ...


@dataclass(eq=False)
class Team:
    """Neighbouring fits on one training set, which share a working set and its Hessian."""

    fits: list[Iterate]
    hessian: Hessian | None = None
    wanted: np.ndarray | None = None  # the columns of the next Hessian
    blocks: list[np.ndarray] = field(default_factory=list)  # still to come in this cycle
    is_cut: bool = False  # into blocks
    ends_cycle: bool = True  # the Hessian in hand is the last block, or the only one
    by_products: bool = False
    cells: int = 0
    iterations: int = 0
    refreshes: int = 0  # in a row, for slow progress

    @property
    def pending(self) -> list[Iterate]:
        return [fit for fit in self.fits if not fit.is_done]

    @property
    def anchor(self) -> Iterate:
        return self.pending[len(self.pending) // 2]


@dataclass(frozen=True, eq=False)
class ProximalNewton:
    loss: Loss
    compute: Compute
    block_cells: float  # at most, in one Hessian
    held_cells: float  # at most, in all of them; other teams wait their turn
    whole: bool = False  # the working set is every column
    max_iterations: int | None = None
    is_rough: bool = False  # running out of iterations is no failure

    def minimize(self, teams: list[Team]) -> None:
        """Bring every fit within its tolerance. Teams that split are appended to the list."""
        while pending := [team for team in teams if team.pending]:
            running: list[Team] = []
            held = 0
            for team in pending:
                if team.iterations >= (self.max_iterations or MAX_ITERATIONS):
                    if self.is_rough:
                        return
                    raise _not_converged(team)
                if team.refreshes > 1 and len(team.pending) > 1:
                    teams.append(_split(team))
                if team.wanted is None and held <= self.held_cells:
                    self._plan(team)
                held += team.cells
                if held <= self.held_cells or not running:
                    running.append(team)
                else:
                    team.hessian = None
            self.compute.each(self._step, running)
            self._ridge_steps([fit for t in running if t.by_products for fit in _idle(t)])
            self._sweep(running)
            if sum(team.cells for team in teams if team.hessian) > self.held_cells:
                for team in teams:
                    team.hessian = team.hessian if team.pending else None

    def _plan(self, team: Team) -> None:
        """Choose the columns of the Hessian that the next pass brings, if one is needed."""
        fits, loss = team.pending, self.loss
        team.ends_cycle = not team.blocks
        if team.blocks:
            team.wanted = team.blocks.pop(0)
            return
        if team.by_products or any(fit.at is None for fit in fits):
            return
        if self.whole:
            demand = np.where(np.any([fit.columns.usable for fit in fits], axis=0), np.inf, 0)
        else:
            demand = reduce(np.maximum, (fit.demand() for fit in fits))
        units = team.anchor.penalty.blocks
        needed, wanted = working_set(demand, units)
        if team.hessian and np.isin(needed, team.hessian.columns).all():
            is_slow = any(fit.contraction > _SLOW or fit.trial is not None for fit in fits)
            team.refreshes = team.refreshes + 1 if is_slow and not loss.is_quadratic else 0
            if loss.is_quadratic or not (is_slow or any(fit.gap > _FAR for fit in fits)):
                team.cells = loss.cells(team.hessian.columns)
                return
        if loss.is_quadratic and not team.anchor.penalty.is_grouped:  # each miss costs two passes
            wanted = with_commonest(wanted, demand, loss.entries)
        if (cells := loss.cells(wanted)) > self.block_cells:
            wanted, cells = needed, loss.cells(needed)
        team.is_cut = cells > self.block_cells
        if not team.is_cut:
            team.wanted, team.cells = wanted, cells
        elif team.anchor.is_smooth:
            team.by_products, team.hessian, team.cells = True, None, 0
        else:
            blocks = blocks_of(wanted, units, loss.entries, loss.cells, self.block_cells)
            team.wanted, team.blocks = blocks[0], blocks[1:]
            team.cells = max(map(loss.cells, blocks))

    def _step(self, team: Team) -> None:
        if self.loss.is_quadratic and team.wanted is not None and not team.is_cut:
            return  # the coming Hessian gives the minimum in one step from anywhere
        team.iterations += team.ends_cycle and bool(team.hessian or team.by_products)
        for fit in _idle(team) if team.hessian else []:
            assert team.hessian is not None
            fit.step(team.hessian, fit.aim(self.loss.is_quadratic), self.compute)
            if team.ends_cycle:
                fit.extrapolate()

    def _sweep(self, teams: list[Team]) -> None:
        """Make the pass that evaluates the trials, and brings the wanted Hessians at them."""
        fits = [fit for team in teams for fit in team.pending]
        trials = [(fit, fit.trial) for fit in fits if fit.trial is not None]
        asking = [(team, team.anchor, team.wanted) for team in teams if team.wanted is not None]
        requests = [
            Request(fit.columns, fit.point if fit.trial is None else fit.trial, used)
            for _, fit, used in asking
        ]
        self._report(fits)
        evaluations, hessians = self.loss.sweep([(f.columns, t) for f, t in trials], requests)
        for (fit, _), at in zip(trials, evaluations, strict=True):
            fit.review(at)
        for (team, anchor, _), hessian in zip(asking, hessians, strict=True):
            team.wanted = None
            # The curvature at a trial that failed may be far from that at the point.
            is_sound = anchor.trial is None or self.loss.is_quadratic
            team.hessian = hessian if is_sound else None
            team.iterations += not is_sound
            for fit in [] if team.is_cut else team.fits:
                fit.forget()

    def _ridge_steps(self, fits: list[Iterate]) -> None:
        """Take Newton steps by conjugate gradients, each iteration of them all being one pass."""
        if not fits:
            return
        points = [(fit.columns, fit.point) for fit in fits]
        ridges = np.array(
            [f.strength * f.penalty.factors * f.columns.scale**2 * f.columns.usable for f in fits]
        )
        curvatures = np.array([fit.evaluation.curvature for fit in fits])

        def precondition(rows: np.ndarray) -> np.ndarray:
            """By the diagonal of the centred columns, as if every row had the same curvature."""
            out = np.empty(rows.shape)
            for k, (columns, _) in enumerate(points):
                rest = columns.centred * rows[k, columns.level]
                diagonal = curvatures[k] * columns.spread**2 + ridges[k]
                out[k] = columns.usable * (rows[k] - columns.mean * rest) / diagonal
                out[k, columns.level] = rest / curvatures[k] - columns.mean @ out[k]
            return out

        gaps = np.array([fit.gap for fit in fits])
        aims = np.array([fit.tolerance / 3 for fit in fits])
        steps = conjugate_gradient(
            lambda rows: self.loss.products(points, rows) + ridges * rows,
            np.array([fit.evaluation.pull for fit in fits]) - ridges * [f.point for f in fits],
            precondition,
            tolerance=aims if self.loss.is_quadratic else np.maximum(aims, gaps * 0.03),
            lengths=np.array([fit.columns.unit for fit in fits])
            / np.sqrt(curvatures + _stiffest(fits, ridges)),
            max_iterations=self.max_iterations or 10 * MAX_ITERATIONS,
            report=lambda gap: self._report(fits, gap),
        )
        for fit, step in zip(fits, steps, strict=True):
            fit.trial = fit.point + step

    def _report(self, fits: list[Iterate], gap: float | None = None) -> None:
        active = max(int(np.count_nonzero(fit.point[fit.columns.usable])) for fit in fits)
        self.loss.report(active, max(fit.gap for fit in fits) if gap is None else gap)


def _stiffest(fits: list[Iterate], ridges: np.ndarray) -> np.ndarray:
    """Return each fit's largest ridge in standard units; the preconditioner hides that much."""
    return np.array([np.max(r / f.columns.spread**2) for f, r in zip(fits, ridges, strict=True)])


def _idle(team: Team) -> list[Iterate]:
    return [fit for fit in team.pending if fit.trial is None]


def _split(team: Team) -> Team:
    """Give the later half of the fits a Hessian of their own."""
    later, team.refreshes = team.pending[len(team.pending) // 2 :], 0
    team.fits = [fit for fit in team.fits if fit not in later]
    return Team(later, team.hessian, cells=team.cells, iterations=team.iterations)


def _not_converged(team: Team) -> FailedPrecondition:
    worst = max(team.pending, key=lambda fit: fit.gap)
    remedy = "max_iterations, memory_budget" if team.is_cut else "max_iterations"
    return FailedPrecondition(
        f"The fit did not converge in {team.iterations:,} iterations at the penalty "
        f"{worst.strength:.6g}: its gap is {worst.gap:.1e}. Raise {remedy} or the penalty.",
        "NOT_CONVERGED",
        "max_iterations",
    )
