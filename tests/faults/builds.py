"""Builds a test program with one source file changed, and leaves the checkout and its build alone.

The sound programs are built once. A faulty one compiles only those objects of the sound one that
read the changed file, and is linked with the others. So faults can be built side by side, and
nothing is rebuilt to take a fault out.
"""

import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TREES = ("bench", "docs", "include", "src", "tests")
IN_TREES = re.compile(f"{re.escape(str(ROOT))}(?=/({'|'.join(TREES)})\\b)")


class BuildError(Exception):
    pass


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BuildError(done.stdout + done.stderr)
    return done.stdout


def with_value(command: list[str], option: str, value: str | Path) -> list[str]:
    at = command.index(option) + 1
    return [*command[:at], str(value), *command[at + 1:]]


def mirror(directory: Path, file: str, text: str) -> None:
    """Fills `directory` with links to the checkout's files, but for `file`, which holds `text`."""
    for tree in TREES:
        shutil.copytree(ROOT / tree, directory / tree, copy_function=os.symlink)
    (directory / file).unlink()
    (directory / file).write_text(text)


@dataclasses.dataclass(frozen=True)
class Program:
    path: Path
    link: list[str]
    objects: set[str]  # Of a library, only those that the linker took.


class Build:
    """The sound programs, in the directory of a CMake preset."""

    def __init__(self, preset: str, targets: set[str]) -> None:
        self.directory = ROOT / "build" / preset
        run("cmake", "--preset", preset)
        run("cmake", "--build", self.directory, "--target", *targets)
        self._commands = {edge["output"]: edge["command"]
                          for edge in json.loads(self._run("ninja", "-t", "compdb"))}
        self.programs = {target: self._program(target) for target in targets}
        self._inputs = {
            entry.partition(":")[0]: {os.path.normpath(self.directory / line.strip())
                                      for line in entry.splitlines()[1:]}
            for entry in self._run("ninja", "-t", "deps").split("\n\n")}

    def objects_that_read(self, target: str, file: str) -> list[str]:
        return sorted(name for name in self.programs[target].objects
                      if str(ROOT / file) in self._inputs[name])

    def build_changed(self, target: str, file: str, text: str, scratch: Path) -> Path:
        """Returns a program in `scratch` that is `target` with `text` in place of `file`'s."""
        stale = self.objects_that_read(target, file)
        if not stale:
            raise BuildError(f"nothing in {target} is compiled from {file}")
        mirror(scratch, file, text)
        fresh = [self._compile(name, scratch, scratch / f"{n}.o") for n, name in enumerate(stale)]
        # They come first, so the linker has no use for the libraries' sound ones.
        linker, *rest = (word for word in self.programs[target].link if word not in stale)
        self._run(*with_value([linker, *fresh, *rest], "-o", scratch / target))
        return scratch / target

    def _run(self, *command: str) -> str:
        return run(*command, cwd=self.directory)

    def _program(self, target: str) -> Program:
        path = next(output for output in self._commands if output.endswith(f"/{target}"))
        link = [*shlex.split(self._commands[path].split("&&")[1]), "-fuse-ld=lld"]
        loaded = self._run(*with_value(link, "-o", os.devnull), "-Wl,--trace")
        objects = {word for word in link if word.endswith(".o")}
        for library, member in re.findall(r"^(.*\.a)\((.*)\)$", loaded, re.MULTILINE):
            objects |= {word for word in self._commands.get(library, "").split()
                        if word.endswith(f"/{member}")}
        return Program(self.directory / path, link, objects)

    def _compile(self, name: str, scratch: Path, output: Path) -> str:
        # No two faults are compiled alike, so the cache is left out.
        command = [IN_TREES.sub(str(scratch), word) if word.startswith(("-I", "/")) else word
                   for word in shlex.split(self._commands[name]) if Path(word).name != "ccache"]
        source = Path(command[command.index("-c") + 1])
        if source.parent.name == "Unity":  # It names its sources by their whole paths.
            unit = output.with_suffix(source.suffix)
            unit.write_text(IN_TREES.sub(str(scratch), source.read_text()))
            command = with_value(command, "-c", unit)
        command = with_value(command, "-MF", output.with_suffix(".d"))
        self._run(*with_value(command, "-o", output), "-w")
        return str(output)
