"""Things that are slow to make, kept outside the checkout under the hash of their recipe."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

HERE = Path(__file__).resolve().parent


class SetUpError(Exception):
    """The lab itself cannot be made ready; the text ends with a remedy."""


def home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "manaq/lab"


def call(*command: str | Path, cwd: Path | None = None, feed: bytes = b"") -> bytes:
    """Runs one step of a recipe, and returns its standard output."""
    done = subprocess.run(command, cwd=cwd, input=feed, capture_output=True, check=False)
    if done.returncode != 0:
        said = (done.stdout + done.stderr).decode(errors="replace").splitlines()[-20:]
        heading = f"`{' '.join(map(str, command))}` ended with status {done.returncode}:"
        remedy = "remedy: mend what it says and run the lab again; finished parts are kept"
        raise SetUpError("\n  ".join([heading, *said, remedy]))
    return done.stdout


def cached(name: str, recipe: Iterable[str], make: Callable[[Path, Path], None]) -> Path:
    """Returns the folder that `make(folder, scratch)` fills, making it if the recipe is new.

    The folder gets its name last, so an interrupted build is never taken for a finished one.
    """
    key = hashlib.sha256("\0".join(recipe).encode()).hexdigest()[:12]
    finished = home() / f"{name}-{key}"
    if finished.exists():
        return finished
    home().mkdir(parents=True, exist_ok=True)
    with open(home() / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"lab: making {finished}, once", file=sys.stderr)
            scratch = home() / f"{name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)
            (scratch / "result").mkdir(parents=True)
            make(scratch / "result", scratch)
            os.sync()
            (scratch / "result").rename(finished)
            shutil.rmtree(scratch)
    return finished
