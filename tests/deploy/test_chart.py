import pytest

from tests.deploy.support.chart import EVERYTHING, container, environment, helm, pod, render
from tests.deploy.support.programs import Failed


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


def selected(objects, labels):
    """The components whose pods have these labels."""
    return {
        part for part in ("server", "balancer") if labels.items() <= pod(objects, part)["metadata"]["labels"].items()
    }


def test_helm_finds_nothing_to_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict", values=EVERYTHING)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "image.repository is required"),
        ({"replica": 2}, "'replica' not allowed"),
        ({"gpus": -1}, "/gpus"),
        ({"maxNumSeqs": 1}, "/maxNumSeqs"),
        ({"sharedMemory": "8 GB"}, "/sharedMemory"),
        ({"user": {"runAsUser": 0}}, "/user/runAsUser"),
        ({"apiKey": {"secret": ""}}, "NOLAN_ALLOW_NO_KEY"),
        ({"ingress": {"enabled": True}}, "ingress.host is required"),
        ({"httpRoute": {"enabled": True}}, "must name a Gateway"),
        ({"autoscaling": {"enabled": True}}, "monitoring.enabled"),
        (EVERYTHING | {"autoscaling": {"enabled": True, "minReplicas": 5}}, "is over"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    with pytest.raises(Failed, match=cause):
        render(values)


def test_each_gpu_is_requested_and_used(objects):
    server = container(objects, "server")
    assert server["resources"]["limits"] == {"nvidia.com/gpu": 2, "memory": "64Gi"}
    assert "--tensor-parallel-size=2" in server["args"]
    assert "limits" not in container(render({"gpus": 0}), "server")["resources"]


def test_the_key_and_the_token_come_from_secrets(objects):
    secrets = {("nolan", "api-key"): "key", ("nolan", "hub-token"): "token"}
    expected = {"VLLM_API_KEY": "key", "HF_TOKEN": "token", "NOLAN_MODE": "base", "NOLAN_REQUIRE_GPU": "1"}
    found = environment(objects, "server", secrets)
    assert set(found.pop("NOLAN_SERVER_NAMES").split(",")) == {"nolan.example.com"} and found == expected
    assert pod(objects, "server")["spec"]["enableServiceLinks"] is False


def test_the_grace_period_outlasts_the_pause_and_the_drain():
    objects = render({"preStopSeconds": 20, "drainSeconds": 300})
    assert "--shutdown-timeout=300" in container(objects, "server")["args"]
    for component in ("server", "balancer"):
        assert container(objects, component)["lifecycle"]["preStop"]["sleep"]["seconds"] == 20
        assert pod(objects, component)["spec"]["terminationGracePeriodSeconds"] > 320


def test_every_way_in_leads_to_the_balancer(objects):
    (rule,) = objects["Ingress", "nolan-balancer"]["spec"]["rules"]
    (route,) = objects["HTTPRoute", "nolan-balancer"]["spec"]["rules"]
    names = [path["backend"]["service"]["name"] for path in rule["http"]["paths"]]
    for name in names + [backend["name"] for backend in route["backendRefs"]]:
        assert selected(objects, objects["Service", name]["spec"]["selector"]) == {"balancer"}


def test_each_selector_finds_its_own_pods(objects):
    assert selected(objects, objects["Service", "nolan-server"]["spec"]["selector"]) == {"server"}
    for component, other, direction, peers in (
        ("server", "balancer", "ingress", "from"),
        ("balancer", "server", "egress", "to"),
    ):
        budget, policy = (
            objects[kind, f"nolan-{component}"]["spec"] for kind in ("PodDisruptionBudget", "NetworkPolicy")
        )
        assert selected(objects, budget["selector"]["matchLabels"]) == {component}
        assert selected(objects, policy["podSelector"]["matchLabels"]) == {component}
        assert selected(objects, policy[direction][-1][peers][0]["podSelector"]["matchLabels"]) == {other}


def test_the_monitor_finds_the_servers_alone(objects):
    labels = objects["ServiceMonitor", "nolan-server"]["spec"]["selector"]["matchLabels"].items()
    services = {name: found for (kind, name), found in objects.items() if kind == "Service"}
    assert [name for name, found in services.items() if labels <= found["metadata"]["labels"].items()] == [
        "nolan-server"
    ]


def test_an_upgrade_leaves_the_autoscalers_count_alone(objects):
    target = objects["ScaledObject", "nolan-server"]["spec"]["scaleTargetRef"]["name"]
    assert "replicas" not in objects["Deployment", target]["spec"]
