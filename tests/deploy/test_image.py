"""The Dockerfile, without a Docker engine."""

import fnmatch
import json
import re
import subprocess
import sys
import tomllib

import yaml
from packaging.requirements import Requirement

from benchmarks.support.server import free_port
from tests.deploy.support.chart import CHART
from tests.deploy.support.compose import services
from tests.deploy.support.programs import ROOT, run

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
VLLM_VERSION = re.search(r"ARG VLLM_VERSION=(.*)", DOCKERFILE)[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CONTEXT = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)


def exec_form(instruction):
    return json.loads(re.search(rf"^{instruction} .*?(\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


def is_healthy(port):
    _, *arguments = (word.replace("8000", str(port)) for word in exec_form("HEALTHCHECK"))
    return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0


def test_hadolint_finds_nothing():
    assert run("hadolint", ROOT / "docker/Dockerfile") == ""


def test_the_versions_agree():
    (vllm,) = (each for each in map(Requirement, PROJECT["project"]["dependencies"]) if each.name == "vllm")
    assert VLLM_VERSION in vllm.specifier
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == PROJECT["project"]["version"]
    image = yaml.safe_load((CHART / "values.yaml").read_text())["balancer"]["image"]
    assert services("cpu-replicas")["cpu-balancer"]["image"] == image
    assert f'"nginx =={image.partition(":")[2]}"' in (ROOT / ".ci/install-tools.py").read_text()


def test_the_build_context_holds_every_package():
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        assert any(fnmatch.fnmatch(package.partition("/")[0], pattern) for pattern in CONTEXT), package


def test_the_health_check_tells_a_live_server_from_none(tiny):
    assert is_healthy(tiny.port)
    assert not is_healthy(free_port())


def test_vllm_serve_in_the_image_is_nolan_serve(tmp_path):
    (tmp_path / "nolan").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "nolan").chmod(0o755)
    command = ["/bin/sh", ROOT / "docker/vllm", "serve", "a model", "--port", "80"]
    said = subprocess.check_output(command, env={"PATH": str(tmp_path)}, text=True)
    assert said == "serve --host 0.0.0.0 a model --port 80\n"
