"""A kernel with VFIO's no-IOMMU mode, which none of Debian's has, from Debian's source."""

import os
import shutil
from pathlib import Path

from archive import BACKPORTS, Archive
from cache import HERE, SetUpError, cached, call

OPTIONS = HERE / "guest/small_kernel.config"


def enabled(configuration: Path) -> set[str]:
    return {line for line in configuration.read_text().splitlines() if line.endswith("=y")}


def make(folder: Path, scratch: Path) -> None:
    archive = Archive(scratch / "apt")
    package = archive.dependency(f"linux-source/{BACKPORTS}", r"(linux-source-\S+)")
    archive.fetch(f"{package}/{BACKPORTS}")
    archive.unpack(scratch / "package")
    call("tar", "-xf", scratch / f"package/usr/src/{package}.tar.xz", cwd=scratch)
    source = scratch / package

    call("make", "tinyconfig", cwd=source)
    with open(source / ".config", "a") as configuration:
        configuration.write(OPTIONS.read_text())
    call("make", "olddefconfig", cwd=source)
    if refused := enabled(OPTIONS) - enabled(source / ".config"):
        raise SetUpError(
            f"{package} does not take {', '.join(sorted(refused))}\n"
            f"  remedy: bring {OPTIONS} up to date"
        )
    call("make", f"-j{len(os.sched_getaffinity(0))}", "bzImage", cwd=source)
    shutil.copy(source / "arch/x86/boot/bzImage", folder / "vmlinuz")


def small_kernel() -> Path:
    recipe = [path.read_text() for path in (Path(__file__), OPTIONS)]
    return cached("small-kernel", recipe, make) / "vmlinuz"
