"""The kernels that a guest can boot, each with its initial RAM disk."""

import lzma
import shutil
from dataclasses import dataclass
from pathlib import Path

from cache import HERE, cached, call
from small_kernel import small_kernel
from tree import Tree

INIT = HERE / "guest/init.sh"


@dataclass(frozen=True)
class Kernel:
    image: Path
    initrd: Path


def initrd(tree: Tree, modules: list[str]) -> Path:
    """Holds busybox, the init script, and `modules`, which are loaded in this order."""

    def make(folder: Path, scratch: Path) -> None:
        top = scratch / "top"
        for name in ("bin", "proc", "root"):
            (top / name).mkdir(parents=True)
        busybox = shutil.copy(tree.root / "usr/bin/busybox", top / "bin")
        Path(shutil.copy(INIT, top / "init")).chmod(0o755)
        for order, name in enumerate(modules):
            packed = next(tree.modules.rglob(f"{name}.ko.xz"))
            (top / f"{order}-{name}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
        names = "\n".join(str(path.relative_to(top)) for path in sorted(top.rglob("*")))
        archive = call(busybox, "cpio", "-o", "-H", "newc", "-R0:0", cwd=top, feed=names.encode())
        (folder / "initrd").write_bytes(archive)

    recipe = [Path(__file__).read_text(), INIT.read_text(), tree.folder.name, *modules]
    return cached("initrd", recipe, make) / "initrd"


def debian_kernel(tree: Tree) -> Kernel:
    return Kernel(tree.modules / "vmlinuz", initrd(tree, ["netfs", "9pnet", "9pnet_virtio", "9p"]))


def no_iommu_kernel(tree: Tree) -> Kernel:
    return Kernel(small_kernel(), initrd(tree, []))
