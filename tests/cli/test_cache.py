import os
import subprocess
import sys

import numpy as np
import platformdirs
import pytest

from jaxminimax.cli import cache
from jaxminimax.kernels import devices, executables

SCRIPT = """
import sys
from jaxminimax.cli import app, main
@app.app.command()
def double():
    import jax, numpy
    from jaxminimax.kernels import executables
    hits, traces = [], []
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
    @executables.jit
    def volume(matrix):
        traces.append(1)
        return abs(jax.numpy.linalg.qr(matrix)[1].diagonal().prod()).round()
    kept = executables.start(volume, numpy.array([[6, 1], [0, 7]], "float32")).result()
    print(int(jax.jit(lambda x: 2 * x)(21)), int(kept), sum(hits), len(traces))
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
    (kept,) = home.rglob("*.program")
    assert kept.parent.stat().st_mode & 0o077 == 0
    for path in kept, *home.rglob("*-cache"):
        stored = bytearray(path.read_bytes())
        stored[len(stored) // 2] ^= 1
        path.write_bytes(stored)
    assert run() == [42, 42, 0, 1]
    assert run() == [42, 42, 1, 0]


def test_a_folder_that_cannot_be_made_or_written_is_done_without(home, monkeypatch):
    (home / "file").touch()
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home / "file")
    with cache.kept_programs():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with cache.kept_programs():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
@pytest.mark.parametrize(
    ("parent", "own", "used"),
    [(0o775, 0o700, True), (0o1777, 0o700, True), (0o777, 0o700, False), (0o700, 0o770, False), (0o700, 0o707, False)],
)
def test_a_folder_that_others_can_write_to_or_replace_is_not_used(home, monkeypatch, parent, own, used):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home)
    (home / "programs").mkdir()
    (home / "programs").chmod(own)
    home.chmod(parent)
    with cache.kept_programs():
        assert ("JAX_COMPILATION_CACHE_DIR" in os.environ) == ("JAXMINIMAX_EXECUTABLES" in os.environ) == used


def test_executables_are_found_by_the_content_of_the_source(tmp_path, monkeypatch):
    source = tmp_path / "kernels" / "executables.py"
    source.parent.mkdir()
    monkeypatch.setattr(executables, "__file__", str(source))

    def key(text, time):
        source.write_text(text)
        os.utime(source, (time, time))
        return executables._surroundings.__wrapped__()

    assert key("x = 1", 0) == key("x = 1", 100) != key("x = 2", 100)


@pytest.mark.parametrize("chosen", ["", "elsewhere"])
def test_the_users_own_choice_of_cache_stands(home, chosen):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = chosen
    before = dict(os.environ)
    with cache.kept_programs():
        assert os.environ == before
    assert not list(home.iterdir())


def test_executables_are_told_apart_by_shape_setting_and_route_and_the_oldest_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMINIMAX_EXECUTABLES", str(tmp_path))

    @executables.jit
    def total(values, *, power=1):
        return devices.by_platform(cpu=lambda: values.sum() ** power, accelerator=lambda: -values.sum())

    with devices.forced("cpu"):
        assert executables.start(total, np.ones(2)).result() == 2
        (first,) = tmp_path.iterdir()
        os.utime(first, (0, 0))
        monkeypatch.setattr(executables, "MOST_BYTES", 1.5 * first.stat().st_size)
        assert executables.start(total, np.ones(3)).result() == 3
        (left,) = tmp_path.iterdir()
        assert left != first
        assert executables.start(lambda: total(np.ones(3), power=2)).result() == 9
    with devices.forced("accelerator"):
        assert executables.start(total, np.ones(3)).result() == -3
