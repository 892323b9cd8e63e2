"""Small pools of one shape, so that the tests share their compiled steps."""

import numpy as np

import jaxminimax as jm

MODELS, ROWS, CLASSES = 4, 60, 3
KINDS = ("labels", "chances")
LOSSES = {"labels": None, "chances": jm.losses.Brier()}


def pool(kind, seed=0):
    """Experts and outcomes. Labels have gaps, and the first five rows are unanimous."""
    rng = np.random.default_rng(seed)
    outcomes = rng.integers(CLASSES, size=ROWS)
    right = rng.random((MODELS, ROWS)) < np.linspace(0.3, 0.7, MODELS)[:, None]
    experts = np.where(right, outcomes, rng.integers(-1, CLASSES, size=right.shape))
    if kind == "chances":
        experts = 0.6 * np.eye(CLASSES)[experts] + 0.4 * rng.dirichlet(np.ones(CLASSES), right.shape)
    experts[:, :5] = experts[-1, :5]
    return experts, outcomes


def scores(experts):
    """(N, T, K): what each model scores on each row for each label, under its kind's loss."""
    if experts.ndim == 3:
        return 1 - ((experts[:, :, None] - np.eye(CLASSES)) ** 2).sum(axis=3)
    return (experts[..., None] == np.arange(CLASSES)).astype(float)


def totals(experts, outcomes):
    return scores(experts)[:, np.arange(ROWS), outcomes].sum(axis=1)


def contest(rights, seed=0):
    """Models that are right on exactly these numbers of rows."""
    rng = np.random.default_rng(seed)
    outcomes = rng.integers(CLASSES, size=ROWS)
    right = np.array([rng.permutation(ROWS) < count for count in rights])
    return np.where(right, outcomes, (outcomes + rng.integers(1, CLASSES, size=right.shape)) % CLASSES), outcomes


def finish(search, outcomes, count=7):
    while len(rows := search.ask(count)):
        search.tell(rows, outcomes[rows])
    return search


def state(search):
    """All that a user can see, in a form that compares exactly."""
    seen = search.best, search.certified, search.labels, search.skipped, search.labels_to_go, search.draw
    return (
        *seen,
        search.behind.tolist(),
        str(search.intervals.tolist()),
        search.candidates.tolist(),
        search.pending.tolist(),
        str(search.answers),
    )
