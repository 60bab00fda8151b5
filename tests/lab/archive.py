"""Debian's archive, read with a private apt state so that the host's own is left alone."""

import re
from pathlib import Path

from cache import SetUpError, call

STABLE, BACKPORTS, TESTING = "trixie", "trixie-backports", "forky"


def mirror() -> str:
    found = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not found:
        raise SetUpError(
            "apt knows of no Debian mirror\n"
            "  remedy: list one in /etc/apt/sources.list, and run apt-get update"
        )
    return found[0].decode()


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for part in ("lists", "archives"):
            (folder / part / "partial").mkdir(parents=True)
        (folder / "status").touch()
        uri = mirror()
        (folder / "sources.list").write_text(
            "".join(f"deb {uri} {suite} main\n" for suite in (STABLE, BACKPORTS, TESTING))
        )
        # The host's proxies and keys apply; its hooks, which tidy its own folders, do not.
        (folder / "apt.conf").write_text(f"""
            #clear APT::Update;
            Dir::Etc::sourcelist "{folder}/sources.list";
            Dir::Etc::sourceparts "-";
            Dir::Etc::preferences "-";
            Dir::Etc::preferencesparts "-";
            Dir::State "{folder}";
            Dir::State::status "{folder}/status";
            Dir::Cache "{folder}";
            APT::Default-Release "{STABLE}";
            APT::Install-Recommends "false";
            APT::Sandbox::User "root";
            Acquire::Retries "3";
        """)
        self._apt("apt-get", "update", "--error-on=any")

    def _apt(self, program: str, *arguments: str) -> str:
        configuration = self.folder / "apt.conf"
        return call(program, "-c", configuration, *arguments, cwd=self.folder / "archives").decode()

    def dependency(self, package: str, pattern: str) -> str:
        """The first group of `pattern` in what the package depends on."""
        found = re.search(f"Depends: {pattern}", self._apt("apt-cache", "depends", package))
        if not found:
            raise SetUpError(
                f"{package} no longer depends on {pattern}\n"
                "  remedy: bring the recipe in tests/lab up to date with Debian's packages"
            )
        return found[1]

    def fetch_with_dependencies(self, *packages: str) -> None:
        self._apt("apt-get", "install", "--download-only", "--yes", *packages)

    def fetch(self, *packages: str) -> None:
        self._apt("apt-get", "download", *packages)

    def unpack(self, root: Path) -> list[str]:
        """Extracts all that was fetched, running no package's scripts. Returns the files' names."""
        packages = sorted((self.folder / "archives").glob("*.deb"))
        for package in packages:
            call("dpkg", "--extract", package, root)
        return [package.stem for package in packages]
