"""Execute the notebooks, each in an empty temporary folder, and fail on any error."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

CELL_SECONDS = 600
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def execute(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Fill in the outputs, with this interpreter as the kernel whatever others are installed."""
    spec = folder / "kernels" / "here" / "kernel.json"
    spec.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "here", "language": "python"}))
    address = {"ip": "127.0.0.1"} if os.name == "nt" else {"transport": "ipc", "ip": str(folder / "socket")}
    specs = KernelSpecManager(kernel_dirs=[str(folder / "kernels")])
    manager = AsyncKernelManager(kernel_name="here", kernel_spec_manager=specs, **address)

    (folder / "work").mkdir()
    # Without a backend of the caller's, pictures are drawn inline.
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    client = NotebookClient(notebook, km=manager, timeout=CELL_SECONDS, record_timing=False, coalesce_streams=True)
    client.execute(cwd=str(folder / "work"), env=env | {"IPYTHONDIR": str(folder / "ipython")}, cleanup_kc=True)


def warnings_in(notebook: nbformat.NotebookNode) -> str:
    """All that the cells wrote to standard error."""
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return "".join(output.text for output in outputs if output.get("name") == "stderr")


def run(path: Path, write: bool) -> bool:
    """Whether the notebook ran. One that did not, or that warned, is not stored."""
    notebook, start = nbformat.read(path, as_version=4), time.monotonic()
    try:
        with tempfile.TemporaryDirectory() as folder:
            execute(notebook, Path(folder))
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"{path.name} failed:\n{error}", file=sys.stderr)
        return False
    if warned := warnings_in(notebook):
        print(f"{path.name} warned{', so it is not stored' if write else ''}:\n{warned}", file=sys.stderr)
        if write:
            return False
    if write:
        notebook.metadata = nbformat.from_dict(METADATA)
        nbformat.write(notebook, path)
    print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all that lie beside this script")
    parser.add_argument("--write", action="store_true", help="store the outputs in the notebooks")
    given = parser.parse_args()
    paths = given.notebooks or sorted(Path(__file__).parent.glob("*.ipynb"))
    if not paths or not all(path.is_file() for path in paths):
        parser.error("no such notebook")
    passed = [run(path, given.write) for path in paths]
    sys.exit(0 if all(passed) else 1)
