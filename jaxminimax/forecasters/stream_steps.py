"""A stream's compiled calls. Each array that crosses a call costs microseconds, so pytrees cross as one flat array."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxminimax.advisers.protocol import Adviser
from jaxminimax.engine.protocol import Row, without_loss
from jaxminimax.forecasters.anytime import Account, Anytime, lacks_range
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.small import as_one_kernel
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.losses.loss import Loss

Flat = Float[Array, " cells"]

# Beyond this many cells of state, the work in a step outweighs the handing out of its kernels.
_SMALL = 2**16


class Steps:
    """The calls for one loss, delay and shape of row.

    A *ticket* is a round as it was played. It starts with a flag for a sound row, the prediction, and the weights.
    """

    def __init__(self, loss: Loss, delay: int, adviser: Adviser, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        labels = isinstance(loss, ZeroOne) and len(shape) == 1
        table = np.full((shape[0], delay + 1, *shape[1:]), 0 if labels else 1 / math.prod(shape[1:]), dtype)
        game = Game(table, loss, delay)
        self.rule = Anytime.of(game._replace(loss=loss) if lacks_range(loss) else game, adviser)
        self.loss = self.rule.game.loss
        start = jax.jit(self.rule.start)()
        self._account = jax.eval_shape(lambda: start)
        self._ticket = jax.eval_shape(self._open, self._account, np.int32(0), table[:, 0])[1]
        self.start = jax.device_put(
            np.concatenate([np.ravel(np.asarray(leaf, dtype)) for leaf in jax.tree.leaves(start)])
        )
        self.no_ticket = jax.device_put(np.zeros(sum(leaf.size for leaf in jax.tree.leaves(self._ticket)), dtype))
        self.learn, self.report = jax.jit(self._learn), jax.jit(self._report)
        like = (self.start, self.no_ticket, np.zeros(math.prod(shape) + 2, dtype))
        self.step = as_one_kernel(self._step, *like) if self.start.size <= _SMALL else jax.jit(self._step)

    def _flat(self, tree: Any) -> Flat:
        return jnp.concatenate([jnp.ravel(leaf).astype(self.dtype) for leaf in jax.tree.leaves(tree)])

    def _open(self, account: Account, turn: Array, row: Array) -> tuple[Account, Any]:
        raw = self.loss.checked(row[:, None])
        column, awake = (part[0] for part in rules.open_columns(self.rule.game, raw))
        now = Row(turn, column, awake, self.loss)
        account, move = self.rule.move(account, now)
        return account, (self.loss.is_table(column), move.prediction, move.weights, without_loss(now), move)

    def _learned(self, account: Flat, ticket: Flat, outcome: Array) -> Account:
        *_, now, move = _tree(ticket, self._ticket)
        return self.rule.learn(_tree(account, self._account), now, move, outcome)

    def _step(self, account: Flat, due: Flat, inputs: Flat) -> tuple[Flat, Flat]:
        """Learn from the ticket that is due, and play a round. `inputs` is that outcome, the turn and the row."""
        turn, row = inputs[1].astype(jnp.int32), inputs[2:].reshape(self.shape)
        after, ticket = self._open(self._learned(account, due, inputs[0]), turn, row)
        return self._flat(after), self._flat(ticket)

    def _learn(self, account: Flat, ticket: Flat, outcome: Array) -> Flat:
        return self._flat(self._learned(account, ticket, outcome))

    def _report(self, flat: Flat, ticket: Flat) -> Flat:
        """The bound, and then the weights that the adviser would now give to a ticket's row."""
        account, now = _tree(flat, self._account), _tree(ticket, self._ticket)[-2]
        return self._flat(
            (
                self.rule.bound(account),
                self.rule.guard.adviser.step(account.guard.adviser, dataclasses.replace(now, loss=self.loss))[
                    1
                ].weights,
            )
        )


def _tree(flat: Flat, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    parts = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(
        structure, [part.reshape(leaf.shape).astype(leaf.dtype) for part, leaf in zip(parts, leaves, strict=True)]
    )


# Streams of one kind share their programs.
steps_for = functools.lru_cache(maxsize=64)(Steps)
