"""One tree of Debian packages, which is both the guests' root and the home of QEMU."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from archive import BACKPORTS, STABLE, TESTING, Archive
from cache import HERE, cached, call

TOOLS = (
    "base-files bash coreutils util-linux busybox-static kmod iproute2 iputils-ping ethtool"
    " pciutils perftest nvme-cli fio e2fsprogs"
)
QEMU = "qemu-system-x86 qemu-system-common qemu-system-data seabios"  # For its vfio-user client.
RDMA_CORE = (
    "libibverbs1 librdmacm1t64 ibverbs-providers ibverbs-utils rdmacm-utils"
    " libnl-3-200 libnl-route-3-200"
)
KERNEL_PACKAGES = {BACKPORTS: ("base", "binary", "modules"), STABLE: ("image",)}
UNUSED_MODULES = (
    "sound drivers/gpu drivers/media drivers/iio drivers/net/wireless drivers/usb drivers/hwmon"
    " drivers/hid drivers/input"
)


@dataclass(frozen=True)
class Tree:
    folder: Path

    @property
    def root(self) -> Path:
        return self.folder / "root"

    @property
    def libraries(self) -> Path:
        return self.root / "usr/lib/x86_64-linux-gnu"

    def release(self, suite: str) -> str:
        """What `uname -r` says under the kernel of this Debian suite."""
        return (self.folder / f"{suite}.release").read_text()

    def modules(self, suite: str) -> Path:
        return self.root / "usr/lib/modules" / self.release(suite)

    def command(self, program: str, name: str = "") -> list[str | Path]:
        """Runs one of the tree's programs on the host, with the tree's libraries."""
        loader = self.libraries / "ld-linux-x86-64.so.2"
        path = self.root / "usr/bin" / program
        return [loader, "--library-path", self.libraries, "--argv0", name or program, path]


def make(folder: Path, scratch: Path) -> None:
    tree = Tree(folder)
    archive = Archive(scratch / "apt")
    archive.fetch_with_dependencies(
        *TOOLS.split(),
        *(f"{package}/{BACKPORTS}" for package in QEMU.split()),
        *(f"{package}/{TESTING}" for package in RDMA_CORE.split()),
    )
    for suite, parts in KERNEL_PACKAGES.items():
        release = archive.dependency(f"linux-image-amd64/{suite}", r"linux-image-(\d\S+)")
        (folder / f"{suite}.release").write_text(release)
        archive.fetch(*(f"linux-{part}-{release}" for part in parts))
    archive.fetch("libucx0")  # Its dependencies are those of modules for GPUs.
    (folder / "packages").write_text("\n".join(archive.unpack(tree.root)) + "\n")

    for applet in call(tree.root / "usr/bin/busybox", "--list").decode().split():
        link = tree.root / "usr/bin" / applet
        if not any(p.is_symlink() or p.exists() for p in (link, tree.root / "usr/sbin" / applet)):
            link.symlink_to("busybox")
    for mount_point in ("jobs", "host"):
        (tree.root / mount_point).mkdir()
    for suite in KERNEL_PACKAGES:
        for unused in UNUSED_MODULES.split():
            shutil.rmtree(tree.modules(suite) / "kernel" / unused)
        call(*tree.command("kmod", "depmod"), "--basedir", tree.root, tree.release(suite))


def guest_tree() -> Tree:
    recipe = [(HERE / name).read_text() for name in ("tree.py", "archive.py")]
    return Tree(cached("tree", recipe, make))
