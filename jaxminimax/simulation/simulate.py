"""Many games, in batches that fit the memory, on one device or a mesh of them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax.adversaries import Adversary, check_adversary, without_derivatives
from jaxminimax.engine.delay import bind
from jaxminimax.engine.protocol import Learner
from jaxminimax.engine.stepping import Forecaster
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import shared_by
from jaxminimax.simulation.match import Match, Simulation, Summary, check_player, check_summary, first_fault, play_match

# A CPU gains nothing from larger batches. An accelerator wants as many games at once as it can hold.
_CPU_MEMORY = 2**26
_ACCELERATOR_MEMORY = 2**32
# Blocks of rounds are cut so that this many games fill an accelerator.
_SHARERS = 32
# Traced at this prime width, the arrays that grow with the batch are those whose size it divides.
_MARK = 7919
MOST_GAMES = 10**9
MOST_RESULT_BYTES = 2**34


def simulate(
    forecaster: Forecaster,
    experts: Experts,
    adversary: Adversary,
    *,
    games: int,
    key: PRNGKeyArray,
    mesh: Mesh | None = None,
    summary: Summary | None = None,
    memory: int | None = None,
) -> Simulation:
    """Play many games on one table. Game i depends on the key and i alone, to rounding.

    Args:
        forecaster: any forecaster. Its per-table work is done once.
        experts: (N, T) predictions in [0, 1], a `Game`, an `OpenGame`, or one of `jaxminimax.classes`.
        adversary: such as `adversaries.Coin()`. With one key, one that does not react gives every forecaster
            the same outcomes.
        games: how many to play, up to 10^9, and up to 16 GiB of results on each device.
        key: a random key.
        mesh: devices, on one host or several, to spread the games over. Results are split among them if
            their count divides `games`, and otherwise each holds them all.
        summary: a JAX function of a game's `(record, outcomes)` that returns a pytree of arrays. If it has
            further parameters named `experts` or `key`, it is given the table or a key of its own. In an open
            game, `record.predictions` are the (T, N) weights, and `outcomes` the (T, N) losses.
        memory: bytes of working memory on each device, beyond the table and the results. At least one game
            runs at a time. The default is 64 MiB on a CPU, where more is no faster, and otherwise 4 GiB.

    Returns:
        Each game's (games,) `regret` and count of `labels`, and the summaries stacked along a first axis.

    Example:
        >>> coin, key = jm.adversaries.Coin(), jax.random.key(0)
        >>> jm.simulate(jm.Minimax(), [[0, 0, 0], [1, 1, 1]], coin, games=2, key=key).regret.tolist()
        [0.75, 0.75]
    """
    check_player(forecaster, game := rules.undated(rules.as_game(experts), "simulate"))
    learner = bind(forecaster, game)
    check_adversary(adversary, game)
    check_summary(summary)
    games, key = checks.as_count("games", games), checks.need_key(key, "simulate")
    if games > MOST_GAMES:
        raise ValueError(f"games is {games:,}, above the limit of {MOST_GAMES:,}: play fewer, or use several keys.")
    check_devices(mesh, memory)
    match = Match(prepare(learner, game, key), game, without_derivatives(adversary, game))
    played = play_games(on_mesh((match, key, np.uint32(0)), mesh), games, summary, mesh, memory and int(memory))
    if not checks.is_traced(played.regret) and played.regret.is_fully_addressable:
        check_finished(np.asarray(played.regret), match, key)
    return played


def check_devices(mesh: Any, memory: Any) -> None:
    """Reject a bad `mesh` or `memory`."""
    if mesh is not None and (not isinstance(mesh, Mesh) or mesh.empty):
        raise ValueError(f"mesh is {mesh!r}: pass one such as jax.sharding.Mesh(jax.devices(), ('games',)).")
    if memory is not None:
        checks.as_count("memory", memory)


def check_finished(regret: np.ndarray, match: Match, key: PRNGKeyArray, first: int = 0) -> None:
    """Reject games, from number `first`, that a forecaster or an adversary of the user's own has spoilt."""
    if np.isnan(regret).any():
        game = first + int(np.isnan(regret).argmax())
        raise ValueError(f"game {game} has a regret of NaN, as {first_fault(match, game_key(key, game))}.")


def game_key(key: PRNGKeyArray, game: Array | int) -> PRNGKeyArray:
    """Return the key of the game with that number."""
    return jax.random.fold_in(coins.stream(key, "games"), game)


@jax.jit
def prepare(learner: Learner, game: Game, key: PRNGKeyArray) -> Learner:
    """Do the work of a bound learner that all games share."""
    return learner.prepare(game, coins.stream(key, "table"))


def on_mesh(inputs: Any, mesh: Mesh | None) -> Any:
    """Copy to every device. An array that is committed to one would not follow the mesh by itself."""
    if mesh is None or mesh.is_multi_process:
        return inputs
    return jax.device_put(inputs, NamedSharding(mesh, PartitionSpec()))


@jax.jit(static_argnames=("games", "summary", "mesh", "memory"))
def play_games(inputs: Any, games: int, summary: Summary | None, mesh: Mesh | None, memory: int | None) -> Simulation:
    """Play that many games. `inputs` are a match, a key and the number of the first."""
    if mesh is None:
        return _in_batches(inputs, 0, games, summary, jax.default_backend(), memory)
    share, axes = -(-games // mesh.size), mesh.axis_names
    even = games % mesh.size == 0

    def on_device(inputs: Any) -> Simulation:
        skipped = (lax.axis_index(axes) * share).astype(jnp.uint32)
        played = _in_batches(inputs, skipped, share, summary, mesh.devices.flat[0].platform, memory)
        # JAX splits an array only into equal parts.
        return played if even else jax.tree.map(lambda leaf: lax.all_gather(leaf, axes, tiled=True)[:games], played)

    results = PartitionSpec(axes) if even else PartitionSpec()
    return jax.shard_map(on_device, mesh=mesh, in_specs=PartitionSpec(), out_specs=results, check_vma=False)(inputs)


def _in_batches(
    inputs: Any, skipped: Array | int, games: int, summary: Summary | None, platform: str, memory: int | None
) -> Simulation:
    """Play batches of one width, so that the game compiles once. The last may play a few games to spare."""
    match, key, first = inputs

    @jax.jit  # traced once, for its footprint and to run
    def game(index: Array) -> Simulation:
        with shared_by(min(games, _SHARERS)):
            return play_match(match, game_key(key, index), summary)

    one = jax.tree.leaves(jax.eval_shape(game, first))
    if (size := games * sum(leaf.size * leaf.dtype.itemsize for leaf in one)) > MOST_RESULT_BYTES:
        raise ValueError(
            f"the results of {games:,} games take {size / 2**30:,.1f} GiB, above the limit of "
            f"{MOST_RESULT_BYTES // 2**30} on a device: play fewer games, or let summary return less."
        )
    memory = memory or (_CPU_MEMORY if platform == "cpu" else _ACCELERATOR_MEMORY)
    batches = -(-games // max(memory // _bytes_per_game(game, platform), 1))
    width = -(-games // batches)
    indices = first + skipped + jnp.arange(batches * width, dtype=jnp.uint32)
    played = lax.map(jax.vmap(game), indices.reshape(batches, width))
    return jax.tree.map(lambda leaf: leaf.reshape(batches * width, *leaf.shape[2:])[:games], played)


def _bytes_per_game(game: Callable[[jax.Array], Any], platform: str) -> int:
    """Count the most bytes that `game(index)` holds at once under `vmap`, without what all games share.

    It is an estimate: XLA fuses many of these arrays away, and copies a few.
    """
    program = jax.make_jaxpr(jax.vmap(game))(jax.ShapeDtypeStruct((_MARK,), jnp.uint32))
    return max(_peak(program.jaxpr, platform), 1)


def _bytes(variable: Any) -> int:
    size = math.prod(getattr(variable.aval, "shape", (0,)))
    return size // _MARK * variable.aval.dtype.itemsize if size and size % _MARK == 0 else 0


def _bodies(equation: Any, platform: str) -> list[Any]:
    """List the programs inside an equation, and of a `platform_dependent` only the one that runs."""
    bodies = list(core.jaxprs_in_params(equation.params))
    choices = equation.params.get("branches_platforms")
    if choices is None:
        return bodies
    return [body for body, names in zip(bodies, choices, strict=True) if names is None or platform in names][:1]


def _peak(program: Any, platform: str) -> int:
    """Find the most that is alive at any step, apart from the inputs, which the caller counts."""
    last_use = {id(variable): step for step, equation in enumerate(program.eqns) for variable in equation.invars}
    last_use |= {id(variable): len(program.eqns) for variable in program.outvars}
    freed = [0] * (len(program.eqns) + 1)
    alive = peak = 0
    for step, equation in enumerate(program.eqns):
        for variable in equation.outvars:
            alive += _bytes(variable)
            freed[last_use.get(id(variable), step)] += _bytes(variable)
        peak = max(peak, alive + max((_peak(body, platform) for body in _bodies(equation, platform)), default=0))
        alive -= freed[step]
    return peak
