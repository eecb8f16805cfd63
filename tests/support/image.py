"""The steps of deploy/Dockerfile as local commands, with folders in place of its stages.

This machine's Python of the same version stands in for the base image.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

from support.programs import python

ROOT = Path(__file__).parents[2]
_IMAGE_PATH = re.compile(r"(?<![\w/])/(?:opt|src|var)\b")


def bound_by_permissions(command):
    """Root may write anywhere, unless it gives that up."""
    drop = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override"]
    return [*drop, *command] if os.geteuid() == 0 else list(command)


def set_writable(folder, writable):
    subprocess.run(["chmod", "-R", "u+w" if writable else "a-w", folder], check=True)


class Image:
    """The last stage, read-only in `root`, with its `environment`, `entrypoint` and `user`."""

    def __init__(self, folder):
        self._folder, self.root, self._stages = folder, folder / "root", {}
        self.root.mkdir()
        (folder / "bin").mkdir()
        text = re.sub(r"(?m)^#.*\n", "", (ROOT / "deploy/Dockerfile").read_text())
        (folder / "bin/python").symlink_to(python(re.search(r"FROM python:([\d.]+)", text)[1]))
        for line in filter(None, text.replace("\\\n", " ").splitlines()):
            instruction, rest = line.split(maxsplit=1)
            getattr(self, f"_{instruction.lower()}")(rest)
        for stage in self._stages.values():
            shutil.rmtree(stage)
        set_writable(self.root, False)

    def inside(self, text):
        """Move the image's paths under `root`."""
        return _IMAGE_PATH.sub(lambda path: f"{self.root}{path[0]}", text)

    def remove(self):
        set_writable(self.root, True)
        shutil.rmtree(self._folder)

    def _from(self, rest):
        if self._stages:  # every stage is built at one path, as in a container
            self.root.rename(self._stages[self._stage])
            self.root.mkdir()
        self._stage = rest.partition(" AS ")[2]
        if self._stage:
            self._stages[self._stage] = self._folder / self._stage
        self.environment = {"PATH": f"{self._folder / 'bin'}:/usr/bin:/bin"}
        self.workdir, self.user = self.root, "0"

    def _workdir(self, rest):
        self.workdir = Path(self.inside(rest))
        self.workdir.mkdir(parents=True, exist_ok=True)

    def _copy(self, rest):
        *sources, target = [word for word in rest.split() if not word.startswith("--")]
        stage = re.search(r"--from=(\S+)", rest)
        for name in sources:
            source = Path(f"{self._stages[stage[1]]}{name}") if stage else ROOT / name
            to = self.workdir / self.inside(target)
            if source.is_dir():
                ignore = None if stage else shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, to, symlinks=True, ignore=ignore)
            else:
                shutil.copy2(source, to)

    def _run(self, rest):
        environment = os.environ | self.environment  # with this machine's settings for pip
        subprocess.run(self.inside(rest), shell=True, cwd=self.workdir, env=environment, check=True)

    def _env(self, rest):
        for name, _, value in (word.partition("=") for word in shlex.split(rest)):
            self.environment[name] = Template(self.inside(value)).substitute(self.environment)

    def _user(self, rest):
        self.user = rest

    def _entrypoint(self, rest):
        self.entrypoint = json.loads(rest)

    def _cmd(self, rest):
        self.arguments = json.loads(rest)
