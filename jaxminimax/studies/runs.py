"""A run is the games of one forecaster against one adversary on one table. This compiles and plays them."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax._pytrees import Settings
from jaxminimax.adversaries.protocol import Adversary
from jaxminimax.engine.foreign import enforced, layered
from jaxminimax.engine.protocol import Forecaster, bound_of
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins, devices
from jaxminimax.simulation import simulate as simulation
from jaxminimax.simulation.match import Match, Summary
from jaxminimax.studies.batches import Batch
from jaxminimax.studies.entries import blaming
from jaxminimax.studies.fingerprint import describe, is_built_in
from jaxminimax.studies.generated import Generated, Redrawn
from jaxminimax.studies.hosts import Hosts

# With a table for each game, the bound is the mean of those of the first few.
_BOUNDED_TABLES = 16
_MOST_COMPILERS = 8
_MOST_EXACT = 2**24
# jit knows a user's class by its identity, and not by the globals and files that it reads. Under a new value of this,
# every function is traced again, the user's own jitted ones too.
_edition = jax.make_user_context(None)


@dataclass(frozen=True, eq=False)
class Run:
    """Rows that differ only in what none of its parts takes share it. `note` says why it has no bound, if so.

    `titles` name its table, forecaster and adversary in a folder. `recipe` makes the table, of which `table_text` is
    the description and `outline` the shape. If a `family` draws one for each game, that is the first game's.
    `scoring` is its class of experts, or else its loss.
    """

    titles: tuple[str, str, str]
    label: str
    recipe: Callable[[], Game]
    table_text: str
    outline: Game
    shape: tuple[int, int]
    scoring: Any
    rules: str
    family: Generated | None
    forecaster: Forecaster
    adversary: Adversary
    opposing: Callable[[Experts], Adversary] | None
    note: str

    @functools.cached_property
    def parts(self) -> tuple[Any, Any, Any]:
        """All that may hold a user's code, in the order of `titles`."""
        return (self.family and self.family.kind, self.scoring), self.forecaster, self.opposing or self.adversary

    @functools.cached_property
    def player(self) -> Forecaster:
        return sweepable(self.forecaster)

    def redrawn(self) -> Redrawn:
        assert self.family is not None
        return Redrawn(self.player, cast(Game, None), self.adversary, self.family, self.shape, self.opposing)


def sweepable(part: Any) -> Any:
    """A forecaster with each built-in's budget as a leaf, so that all budgets share a compiled program."""
    if not (isinstance(part, Settings) and type(part).__module__.startswith("jaxminimax.")):
        return part
    fields = {name: sweepable(each) for name, each in vars(part).items() if isinstance(each, Forecaster)}
    if isinstance(budget := vars(part).get("budget"), int) and budget <= _MOST_EXACT:
        fields["budget"] = np.float32(budget)
    return part._replace(**fields)


def table_text(game: Game) -> str:
    """The description of a table. A bare array's is the array's own."""
    return describe(game.experts if game._bare else (game.experts, game.loss, game.delay))


@jax.jit
def _bound(forecaster: Forecaster, game: Game, key: PRNGKeyArray) -> Float[Array, "2"] | None:
    bound = bound_of(enforced(forecaster, game), game, coins.stream(key, "table"), None)
    return None if bound is None else jnp.stack(bound)


@jax.jit
def _mean_bound(match: Redrawn, key: PRNGKeyArray) -> Float[Array, "2"]:
    def one(game: Array) -> Array:
        drawn = match.for_game(own := simulation.game_key(key, game))
        return _bound(drawn.forecaster, drawn.game, own)[0]

    bounds = lax.map(one, jnp.arange(_BOUNDED_TABLES, dtype=jnp.uint32))
    return jnp.stack([bounds.mean(), bounds.std(ddof=1) / math.sqrt(_BOUNDED_TABLES)])


def _only_for(mesh: Mesh | None) -> contextlib.AbstractContextManager[None]:
    """A study knows its devices, so it need not trace the path of the others."""
    platform = jax.default_backend() if mesh is None else mesh.devices.flat[0].platform
    return devices.forced("cpu" if platform == "cpu" else "accelerator")


def _try_out(forecaster: Forecaster, game: Game, key: PRNGKeyArray) -> Array | None:
    ready = simulation.prepare(forecaster, game, key)
    layered(ready)._driver(game)._start(game, key)
    return _bound(ready, game, key)


def has_bound(forecaster: Forecaster, game: Game, key: PRNGKeyArray) -> bool:
    """Whether it has a bound in this game. Nothing is computed, but a misfit raises its error."""
    with _only_for(None):
        return jax.eval_shape(_try_out, sweepable(forecaster), game, key) is not None


class Runner:
    """Plays batches for one call of `Study.run`. Neighbouring runs share a table, its per-table work and a bound."""

    def __init__(
        self, key: PRNGKeyArray, summary: Summary | None, hosts: Hosts, mesh: Mesh | None, memory: int | None
    ) -> None:
        self._key, self._summary, self._hosts, self._mesh, self._memory = key, summary, hosts, mesh, memory
        self._token = object()
        self._last: Run | None = None
        self._table: Any = None
        self._ready: Any = None
        self._bound: np.ndarray | None = None

    @contextlib.contextmanager
    def _afresh(self, run: Run) -> Iterator[None]:
        """A user's code is traced as it is now. The library's own keeps its compiled programs."""
        with _only_for(self._mesh), _edition(None if is_built_in((run.parts, self._summary)) else self._token):
            yield

    def compile(self, work: Iterable[tuple[Run, int, bool]]) -> None:
        """Compile side by side, for each run, batches of a size and perhaps its bound. jit then finds them ready."""
        seen, compiled = set(), []
        with contextlib.ExitStack() as stack:
            pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILERS))
            stack.callback(pool.shutdown, cancel_futures=True)  # or Ctrl-C would wait for the whole queue

            def submit(program: Any, arguments: tuple[Any, ...], *static: Any) -> None:
                leaves, structure = jax.tree.flatten(arguments)
                signature = (program, structure, tuple(map(jax.typeof, leaves)), static)
                if signature not in seen:
                    seen.add(signature)
                    compiled.append(pool.submit(program.lower(*arguments, *static).compile))

            for run, size, bounded in work:
                with blaming(run.label), self._afresh(run):
                    match: Match
                    bound: tuple[Any, tuple[Any, ...]]
                    if run.family is None:
                        submit(simulation.prepare, given := (run.player, run.outline, self._key))
                        match = Match(jax.eval_shape(simulation.prepare, *given), run.outline, run.adversary)
                        bound = (_bound, (match.forecaster, run.outline, self._key))
                    else:
                        match = run.redrawn()
                        bound = (_mean_bound, (match, self._key))
                    if bounded and not run.note:
                        submit(*bound)
                    if self._mesh is None:  # on a mesh, the program depends on where its arguments will lie
                        inputs = (match, self._key, np.uint32(0))
                        submit(simulation.play_games, (inputs,), size, self._summary, None, self._memory)
            for each in compiled:
                each.result()

    def _match(self, run: Run) -> Match:
        last, self._last = self._last, run
        same_table = last is not None and last.recipe is run.recipe
        if not same_table:
            self._table = run.recipe()
            if table_text(self._table) != run.table_text:
                raise ValueError(
                    "the table has changed since the study was set up: leave it alone, or draw it from the key."
                )
        if not (same_table and last is not None and last.forecaster is run.forecaster):
            self._ready = self._bound = None
        if run.family is not None:
            return run.redrawn()
        if self._ready is None:
            with self._afresh(run):
                self._ready = simulation.prepare(run.player, self._table, self._key)
        return Match(self._ready, self._table, run.adversary)

    def bound(self, run: Run) -> np.ndarray:
        """The run's bound and its standard error, or two NaNs."""
        if run.note:
            return np.full(2, np.nan, np.float32)
        with blaming(run.label):
            match = self._match(run)
            if self._bound is None:
                with self._afresh(run):
                    found = _mean_bound(match, self._key) if run.family else _bound(self._ready, self._table, self._key)
                self._bound = np.full(2, np.nan, np.float32) if found is None else np.asarray(found)
        return self._bound

    def play(self, run: Run, games: range, size: int, bound: np.ndarray) -> Batch:
        """Some games. It plays `size` of them, since a few to spare are cheaper than compiling a shorter batch."""
        with blaming(run.label):
            match = self._match(run)
            inputs = simulation.on_mesh((match, self._key, np.uint32(games.start)), self._mesh)
            with self._afresh(run):
                played = simulation.play_games(inputs, size, self._summary, self._mesh, self._memory)
            played = jax.tree.map(lambda leaf: leaf[: len(games)], self._hosts.gather(played))
            with self._afresh(run):
                simulation.check_finished(played.regret, match, self._key, games.start)
            return Batch(played.regret, played.labels, bound, _by_path(played.summary))


def _by_path(summary: Any) -> dict[str, np.ndarray]:
    leaves = {}
    for path, leaf in jax.tree.leaves_with_path(summary):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name in leaves:
            raise ValueError(f"summary has two parts called {name!r}: rename one.")
        # NumPy's files have no bfloat16 or narrower numbers.
        leaves[name] = leaf if leaf.dtype.isbuiltin == 1 else leaf.astype(np.float32)
    return leaves
