import os
import subprocess
import sys

import jax
import numpy as np
import platformdirs
import pytest

from jaxminimax.cli import cache
from jaxminimax.reports import programs

SCRIPT = """
import sys
from jaxminimax.cli import app, main
@app.app.command()
def double():
    import jax, numpy
    from jaxminimax.reports.programs import side_by_side
    hits, traces = [], []
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
    @jax.jit
    def volume(matrix):
        traces.append(1)
        return abs(jax.numpy.linalg.qr(matrix)[1].diagonal().prod()).round()
    with side_by_side() as start:
        shelved = start(volume, numpy.array([[6, 1], [0, 7]], "float32")).result()
    print(int(jax.jit(lambda x: 2 * x)(21)), int(shelved), sum(hits), len(traces))
    assert jax.config.jax_compilation_cache_max_size > 0
sys.argv = ["jaxminimax", "double"]
sys.exit(main())
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user who has set nothing, and whose cache folder is this one."""
    own = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    monkeypatch.setattr(os, "environ", own | {"HOME": str(tmp_path), "WIN_PD_OVERRIDE_LOCAL_APPDATA": str(tmp_path)})
    return tmp_path


@pytest.mark.long
def test_a_second_run_finds_its_programs_and_a_damaged_cache_heals_in_silence(home):
    def run():
        done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=os.environ)
        assert (done.returncode, done.stderr) == (0, "")
        return list(map(int, done.stdout.split()))

    assert run() == [42, 42, 0, 1]
    assert run() == [42, 42, 1, 0]
    (entry,), (shelved,) = home.rglob("*lambda*-cache"), home.rglob("*.program")
    assert entry.parent.stat().st_mode & 0o077 == 0
    for path in entry, shelved:
        path.write_bytes(path.read_bytes()[:50])
    assert run() == [42, 42, 0, 1]
    assert not entry.exists()


def test_a_folder_that_cannot_be_made_or_written_is_done_without(home, monkeypatch):
    (home / "file").touch()
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home / "file")
    with cache.kept_programs():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with cache.kept_programs():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.parametrize("chosen", ["", "elsewhere"])
def test_the_users_own_choice_of_cache_stands(home, chosen):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = chosen
    before = dict(os.environ)
    with cache.kept_programs():
        assert os.environ == before
    assert not list(home.iterdir())


def test_the_shelf_tells_shapes_apart_and_drops_its_oldest_programs(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMINIMAX_SHELF", str(tmp_path))

    @jax.jit
    def total(values):
        return values.sum()

    with programs.side_by_side() as start:
        assert start(total, np.ones(2)).result() == 2
        (first,) = tmp_path.iterdir()
        os.utime(first, (0, 0))
        monkeypatch.setattr(programs, "MOST_BYTES", 1.5 * first.stat().st_size)
        assert start(total, np.ones(3)).result() == 3
    (left,) = tmp_path.iterdir()
    assert left != first
