"""A run is the games of one forecaster against one adversary on one table. This compiles and plays them."""

import collections
import contextlib
import json
import math
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from jaxminimax.baselines import LabelEfficientHedge
from jaxminimax.engine.delay import bind
from jaxminimax.engine.protocol import Bound, Learner, checked_bound, first_state
from jaxminimax.engine.stepping import Forecaster
from jaxminimax.forecasters.guarded import Guarded
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins, devices
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.simulation import simulate as simulation
from jaxminimax.simulation.match import Match, Summary
from jaxminimax.studies.fingerprint import describe, is_built_in
from jaxminimax.studies.folder import Batch
from jaxminimax.studies.generated import Generated, Redrawn

# With a table for each game, the bound is the mean of those of the first few.
_BOUNDED_TABLES = 16
_MOST_COMPILERS = 8
_EXACT_IN_FLOAT32 = 2**24
# jit knows a user's class by its identity, and not by the globals and files that it reads. Under a new value of this,
# every function is traced again, the user's own jitted ones too.
_edition = jax.make_user_context(None)


@contextlib.contextmanager
def error_prefix(place: str) -> Iterator[None]:
    """Say which part of a study an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


class Case(NamedTuple):
    """An entry at one point of the settings that it takes. If it is a function of the table, `of` is that function."""

    name: str
    at: dict[str, float]
    value: Any
    of: Callable[[Any], Any] | None = None

    def title(self, role: str) -> str:
        """Return its name in a folder. An entry gains its "#1" only when a namesake joins it."""
        point = ", ".join(f"{axis} {value}" for axis, value in sorted(self.at.items()))
        return f"{role} {self.name.removesuffix(' #1')!r}" + (f" at {point}" if point else "")


class Table:
    """A game without its values, since all of a study's at once may not fit. `make` builds it again.

    If a `family` draws a table for each game, this is the first game's, and `make` is a partial of its (N, T).
    """

    def __init__(self, case: Case, make: Callable[[], Game], game: Game) -> None:
        self.case, self.make, self.outline = case, make, _outline(game)
        self.count, self.rounds = None if game.is_class else game.count, game.rounds
        experts = "" if game.is_class else f"{self.count} experts and "
        self.title, self.text = f"{case.title('table')} of {experts}{self.rounds} rounds", _table_text(game)
        self.family = case.value if isinstance(case.value, Generated) and case.value.per_game else None
        self.code = self.family and self.family.kind, game.experts if game.is_class else game.loss
        named = {
            "open": game.is_open,
            repr(game.loss): not game.is_binary,
            f"delay {game.delay}": game.delay,
            "chances": game.chances,
            f"best_loss {game.best_loss}": game.best_loss is not None,
        }
        self.rules = ", ".join(rule for rule, holds in named.items() if holds)


def _table_text(game: Game) -> str:
    if game.is_open:
        return describe(("open", game.shape, game.dtype, game.best_loss))
    assumed = [{game.assumes: getattr(game, game.assumes)}] if game.assumes else []
    return describe(game.experts if game._bare else (game.experts, game.loss, game.delay, *assumed))


class Run(NamedTuple):
    """Rows share a run if they differ only in settings that its parts do not take. `note` says why it has no bound."""

    table: Table
    forecaster: Case
    adversary: Case
    note: str
    # The outline of the forecaster, once it is bound to the table.
    learner: Learner

    def __str__(self) -> str:
        return f"{self.forecaster.name} against {self.adversary.name} on {self.table.title}"

    @property
    def parts(self) -> dict[str, Any]:
        """All that may hold a user's code, by its title in a folder."""
        table, forecaster, adversary, *_ = self
        opposing = adversary.title("adversary") + (f" on {table.title}" if adversary.of else "")
        return {
            table.title: table.code,
            forecaster.title("forecaster"): forecaster.value,
            opposing: (table.family and adversary.of) or adversary.value,
        }

    def is_built_in(self, summary: Summary | None) -> bool:
        return is_built_in([*self.parts.values(), summary])

    def redrawn(self) -> Redrawn:
        table, adversary = cast(Any, self.table), self.adversary
        player, shape = _sweepable(self.forecaster.value), table.make.args[0]
        return Redrawn(player, cast(Game, None), adversary.value, table.family, shape, adversary.of)


def _sweepable(forecaster: Forecaster) -> Forecaster:
    """Make a budget a leaf, so that all budgets share a compiled program."""
    if type(forecaster) is Guarded:
        return forecaster._replace(forecaster=_sweepable(forecaster.forecaster))
    budget = forecaster.budget if isinstance(forecaster, LabelEfficient | LabelEfficientHedge) else None
    is_exact = isinstance(budget, int) and budget <= _EXACT_IN_FLOAT32
    return forecaster._replace(budget=np.float32(budget)) if is_exact else forecaster


@jax.jit
def _bound(learner: Learner, game: Game, key: PRNGKeyArray) -> Bound | None:
    return checked_bound(learner, game, coins.stream(key, "table"), None)


@jax.jit
def _mean_bound(match: Redrawn, key: PRNGKeyArray) -> Bound:
    def one(game: Array) -> Array:
        drawn = match.for_game(own := simulation.game_key(key, game))
        return _bound(drawn.forecaster, drawn.game, own).estimate.mean

    bounds = lax.map(one, jnp.arange(_BOUNDED_TABLES, dtype=jnp.uint32))
    return Bound(Estimate(bounds.mean(), bounds.std(ddof=1) / math.sqrt(_BOUNDED_TABLES)))


def _bound_call(match: Match, key: PRNGKeyArray) -> tuple[Any, tuple[Any, ...]]:
    return (_mean_bound, (match, key)) if isinstance(match, Redrawn) else (_bound, (match.forecaster, match.game, key))


def _only_for(mesh: Mesh | None) -> contextlib.AbstractContextManager[None]:
    """Trace only the route of the study's own devices."""
    platform = jax.default_backend() if mesh is None else mesh.devices.flat[0].platform
    return devices.forced("cpu" if platform == "cpu" else "accelerator")


def _outline(tree: Any) -> Any:
    return jax.eval_shape(lambda same: same, tree)


def try_out(forecaster: Forecaster, game: Game, key: PRNGKeyArray) -> tuple[Learner, Bound | None]:
    """Return the outlines of the bound learner and of its `Bound`. Nothing is played, but a misfit raises its error."""
    with _only_for(None):
        learner = bind(_sweepable(forecaster), game)
        ready = simulation.prepare.eval_shape(learner, game, key)
        jax.eval_shape(first_state, ready, game, key)
        return _outline(learner), _bound.eval_shape(ready, game, key)


class Hosts:
    """The processes that a mesh spans, which run in step. The first keeps the folder, so they need no shared disk."""

    def __init__(self, mesh: Mesh | None) -> None:
        count = 1 if mesh is None else len({device.process_index for device in mesh.devices.flat})
        if count not in (1, jax.process_count()):
            raise ValueError(f"mesh spans {count} of {jax.process_count()} processes: give it devices from all.")
        self.several = count > 1
        self.is_first = not self.several or jax.process_index() == 0

    def check_agreed(self, digest: str) -> None:
        """Reject hosts that were given different studies, which would wait for each other for ever."""
        mine = np.frombuffer(digest.encode(), np.uint8)
        if self.several and (multihost_utils.process_allgather(mine) != mine[None]).any():
            raise ValueError("the hosts were given different studies: run the same settings on each.")

    def from_first(self, action: Callable[..., bytes | None], *arguments: Any) -> bytes:
        """Act on the first host alone. Every host gets the bytes that this returns, or the error that it raises."""
        if not self.several:
            return action(*arguments) or b""
        failure: Exception | None = None
        try:
            data = (self.is_first and action(*arguments)) or b""
        except (OSError, ValueError) as error:
            failure, data = error, json.dumps([isinstance(error, OSError), str(error)]).encode()
        failed, size = multihost_utils.broadcast_one_to_all(np.array([failure is not None, len(data)], np.uint32))
        if size:
            # Each length compiles a program, so lengths are powers of two.
            padded = np.frombuffer(data.ljust(1 << int(size).bit_length(), b"\0"), np.uint8)
            data = multihost_utils.broadcast_one_to_all(padded)[:size].astype(np.uint8).tobytes()
        if failed:
            from_system, message = json.loads(data)
            raise failure or (OSError if from_system else ValueError)(message)
        return data


class Job(NamedTuple):
    """Batches of a run to play, all at one `size`, since a few games to spare are cheaper than compiling again.

    `number` is the run's in the folder. Its `bound` is computed if it is None.
    """

    run: Run
    number: int
    batches: list[range]
    size: int
    bound: np.ndarray | None


class Runner:
    """Plays batches for one call of `Study.run`. Neighbouring runs share a table, its per-table work and a bound."""

    def __init__(self, key: PRNGKeyArray, summary: Summary | None, mesh: Mesh | None, memory: int | None) -> None:
        self._key, self._summary, self._mesh, self._memory = key, summary, mesh, memory
        self.hosts, self._token = Hosts(mesh), object()
        self._last: Any = None
        self._game: Any = None
        self._ready: Any = None
        self._bound: Any = None

    @contextlib.contextmanager
    def _tracing(self, run: Run) -> Iterator[None]:
        """Trace a user's code as it is now. The library's own keeps its compiled programs."""
        edition = None if run.is_built_in(self._summary) else self._token
        with error_prefix(str(run)), _only_for(self._mesh), _edition(edition):
            yield

    def batches(self, jobs: list[Job]) -> Generator[tuple[Job, range, Batch], None, None]:
        """Play the jobs in order, and yield each batch as it finishes."""
        for job in self._compiled(jobs):
            with self._tracing(job.run):
                match = self._match(job.run)
                if job.bound is None and not job.run.note and self._bound is None:
                    program, arguments = _bound_call(match, self._key)
                    self._bound = np.asarray(program(*arguments).estimate)
            bound = np.full(2, np.nan, np.float32) if job.run.note else self._bound
            for games in job.batches:
                with self._tracing(job.run):
                    batch = self.play(match, games, job.size, bound if job.bound is None else job.bound)
                yield job, games, batch

    def _compiled(self, jobs: list[Job]) -> Iterator[Job]:
        """Yield each job when jit will find its programs ready. After the first, later ones compile side by side."""
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILERS))
        seen: set[Any] = set()
        waiting: collections.deque[tuple[Job, list[Future[Any]]]] = collections.deque()
        try:
            for job in jobs:
                waiting.append((job, []))
                with self._tracing(job.run):
                    for program, arguments, *static in self._programs(job):
                        leaves, structure = jax.tree.flatten(arguments)
                        if (signature := (program, structure, *map(jax.typeof, leaves), *static)) not in seen:
                            seen.add(signature)
                            waiting[-1][1].append(pool.submit(program.lower(*arguments, *static).compile))
                while waiting and (job is jobs[0] or job is jobs[-1] or all(map(Future.done, waiting[0][1]))):
                    ready, programs = waiting.popleft()
                    for program in programs:
                        program.result()
                    yield ready
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for the whole queue

    def _programs(self, job: Job) -> Iterator[tuple[Any, ...]]:
        """Yield each jitted function that a job calls, with the outlines of its arguments, and its static ones."""
        run, outline = job.run, job.run.table.outline
        if run.table.family is None:
            yield simulation.prepare, (given := (run.learner, outline, self._key))
            match = Match(simulation.prepare.eval_shape(*given), outline, run.adversary.value)
        else:
            match = run.redrawn()
        if job.bound is None and not run.note:
            yield _bound_call(match, self._key)
        if self._mesh is None:  # on a mesh, the program depends on where its arguments will lie
            inputs = match, self._key, np.uint32(0)
            yield simulation.play_games, (inputs,), job.size, self._summary, None, self._memory

    def _match(self, run: Run) -> Match:
        last, self._last = self._last, run
        if not (same_table := last and last.table is run.table):
            self._game = run.table.make()
            if _table_text(self._game) != run.table.text:
                raise ValueError("the table has changed in mid-study: leave it alone, or draw it from the key.")
        if not (same_table and last.forecaster is run.forecaster):
            self._ready = self._bound = None
        if run.table.family is not None:
            return run.redrawn()
        if self._ready is None:
            self._ready = simulation.prepare(bind(_sweepable(run.forecaster.value), self._game), self._game, self._key)
        return Match(self._ready, self._game, run.adversary.value)

    def play(self, match: Match, games: range, size: int, bound: np.ndarray) -> Batch:
        """Play `size` games from the first of these, and keep these."""
        inputs = simulation.on_mesh((match, self._key, np.uint32(games.start)), self._mesh)
        played = simulation.play_games(inputs, size, self._summary, self._mesh, self._memory)
        played = multihost_utils.process_allgather(played, tiled=True) if self.hosts.several else played
        played = jax.tree.map(lambda leaf: np.asarray(leaf)[: len(games)], played)
        simulation.check_finished(played.regret, match, self._key, games.start)
        leaves = {}
        for path, leaf in jax.tree.leaves_with_path(played.summary):
            if (name := jax.tree_util.keystr(path, simple=True, separator=".")) in leaves:
                raise ValueError(f"summary has two parts called {name!r}: rename one.")
            # NumPy's files have no bfloat16 or narrower numbers.
            leaves[name] = leaf if leaf.dtype.isbuiltin == 1 else leaf.astype(np.float32)
        return Batch(played.regret, played.labels, bound, leaves)
