"""Compose itself reads the file. Nothing is built or started, as that needs a Docker engine."""

import json
from pathlib import Path

import pytest

from tests.deploy.support.compose import services

PROFILES = {
    "": {"cpu"},
    "gpu": {"gpu"},
    "cpu-replicas": {"cpu-0", "cpu-1", "cpu-balancer"},
    "gpu-replicas": {"gpu-0", "gpu-1", "gpu-balancer"},
    "cpu monitoring": {"cpu", "prometheus", "grafana"},
}


def published(found):
    return sorted(
        (port["host_ip"], port["published"]) for service in found.values() for port in service.get("ports", [])
    )


@pytest.mark.parametrize("profiles", PROFILES)
def test_each_profile_has_one_way_in_on_loopback(profiles):
    found = services(*profiles.split())
    assert set(found) == PROFILES[profiles]
    ports = ["3000", "8000", "9090"] if "monitoring" in profiles else ["8000"]
    assert published(found) == [("127.0.0.1", port) for port in ports]


def test_publishing_beyond_loopback_needs_a_key_and_leaves_monitoring_private():
    assert services()["cpu"]["environment"]["NOLAN_ALLOW_NO_KEY"] == "1"
    found = services("gpu", "monitoring", NOLAN_BIND="0.0.0.0", VLLM_API_KEY="key")
    assert found["gpu"]["environment"]["VLLM_API_KEY"] == "key"
    assert "NOLAN_ALLOW_NO_KEY" not in found["gpu"]["environment"]
    assert [port for address, port in published(found) if address != "127.0.0.1"] == ["8000"]


def test_the_model_and_its_flags_reach_the_server():
    command = services(NOLAN_ARGS="a/model --mm-processor-kwargs '{\"max_pixels\": 9}'")["cpu"]["command"]
    assert command == ["a/model", "--mm-processor-kwargs", json.dumps({"max_pixels": 9})]


def test_each_gpu_replica_has_a_gpu_of_its_own():
    found = services("gpu-replicas")
    for index in "01":
        assert found[f"gpu-{index}"]["build"]["args"] == {"DEVICE": "gpu"}
        assert found[f"gpu-{index}"]["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == [index]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_balancer_lists_the_replicas_of_its_profile(device):
    found = services(f"{device}-replicas")
    listed = found.pop(f"{device}-balancer")["environment"]["REPLICAS"]
    assert listed.split(",") == [f"{name}:8000" for name in sorted(found)]


def test_every_mounted_file_exists():
    volumes = [volume for service in services("*").values() for volume in service["volumes"]]
    sources = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert sources and all(source.exists() for source in sources)
