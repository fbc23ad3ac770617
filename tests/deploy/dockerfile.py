"""Runs a Dockerfile's steps in the sandbox. It knows only the instructions that ours uses."""

import json
import os
import shlex
import shutil
from string import Template

from tests.deploy.sandbox import Image
from tests.deploy.tools import run


def instructions(dockerfile):
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            yield line.split(" ", 1)


def build(dockerfile, context, folder):
    """The last stage. This machine's system and Python stand in for each base image."""
    stages = {}
    for name, text in instructions(dockerfile):
        if name == "FROM":
            image = Image(folder / f"stage-{len(stages)}")
            (image.root / "tmp").mkdir(parents=True)
            stages[text.split()[-1]] = image
        elif name == "WORKDIR":
            image.workdir = text
            _inside(image, text).mkdir(exist_ok=True)
        elif name == "COPY":
            _copy(text.split(), context, stages, image)
        elif name == "RUN":
            _run(text, image)
        elif name == "ENV":
            pairs = shlex.split(Template(text).substitute(image.env))
            image.env |= dict(pair.split("=", 1) for pair in pairs)
        elif name == "USER":
            image.user = text
        elif name == "ENTRYPOINT":
            image.entrypoint = json.loads(text)
        elif name not in ("CMD", "EXPOSE", "VOLUME"):
            raise NotImplementedError(name)
    return image


def _inside(image, path):
    return image.root / os.path.join(image.workdir, path).lstrip("/")


def _run(script, image):
    """With this machine's network settings, which pip needs."""
    env = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    files = {"/etc": "/etc"} | {path: path for path in env.values() if os.path.isabs(path)}
    run(*image.command(["sh", "-c", script], env=env, files=files, read_only=False))


def _copy(words, context, stages, image):
    flags = dict(word.split("=") for word in words if word.startswith("--"))
    *sources, destination = words[len(flags) :]
    target = _inside(image, destination)
    for name in sources:
        source = _inside(stages[flags["--from"]], name) if "--from" in flags else context / name
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy(source, target)
    if mode := flags.get("--chmod"):
        run("chmod", "-R", mode, target)
