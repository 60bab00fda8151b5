"""The kernels that a guest can boot, each with its initial RAM disk."""

import lzma
import shutil
from dataclasses import dataclass
from pathlib import Path

from archive import BACKPORTS, STABLE
from cache import HERE, cached, call
from small_kernel import small_kernel
from tree import Tree

INIT = HERE / "guest/init.sh"
SHARE_MODULES = "fs/netfs/netfs net/9p/9pnet net/9p/9pnet_virtio fs/9p/9p"


@dataclass(frozen=True)
class Kernel:
    image: Path
    initrd: Path


def initrd(tree: Tree, modules: list[Path]) -> Path:
    """Holds busybox, the init script, and `modules`, which are loaded in this order."""

    def make(folder: Path, scratch: Path) -> None:
        top = scratch / "top"
        for name in ("bin", "proc", "root"):
            (top / name).mkdir(parents=True)
        busybox = shutil.copy(tree.root / "usr/bin/busybox", top / "bin")
        Path(shutil.copy(INIT, top / "init")).chmod(0o755)
        for order, packed in enumerate(modules):
            (top / f"{order}-{packed.stem}").write_bytes(lzma.decompress(packed.read_bytes()))
        names = "\n".join(str(path.relative_to(top)) for path in sorted(top.rglob("*")))
        archive = call(busybox, "cpio", "-o", "-H", "newc", "-R0:0", cwd=top, feed=names.encode())
        (folder / "initrd").write_bytes(archive)

    recipe = [Path(__file__).read_text(), INIT.read_text(), tree.folder.name, *map(str, modules)]
    return cached("initrd", recipe, make) / "initrd"


def packaged_kernel(tree: Tree, suite: str, image: Path) -> Kernel:
    modules = [tree.modules(suite) / f"kernel/{name}.ko.xz" for name in SHARE_MODULES.split()]
    return Kernel(image, initrd(tree, modules))


def debian_kernel(tree: Tree) -> Kernel:
    """The newest that Debian has."""
    return packaged_kernel(tree, BACKPORTS, tree.modules(BACKPORTS) / "vmlinuz")


def stable_kernel(tree: Tree) -> Kernel:
    """Linux 6.12, which has the smc module that the newest lacks."""
    return packaged_kernel(tree, STABLE, tree.root / f"boot/vmlinuz-{tree.release(STABLE)}")


def no_iommu_kernel(tree: Tree) -> Kernel:
    return Kernel(small_kernel(), initrd(tree, []))
