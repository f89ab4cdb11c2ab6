"""helm installs the chart into a real API server. There is no kubelet, so pods are admitted and not run.

The CRDs of the Gateway API, the Prometheus Operator and KEDA are stand-ins that take any spec. To check those specs
too, put the four real ones in a folder, one a file, and name it in CRD_FOLDER.
"""

import os
import re
import secrets
import ssl
from pathlib import Path

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.support.server import free_port
from tests.deploy.support.chart import EVERYTHING, helm, pod, render
from tests.deploy.support.programs import PATH, ROOT, Failed, running
from tests.support.chat import eventually

CUSTOM_KINDS = {
    "HTTPRoute": "gateway.networking.k8s.io/v1",
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
}
RELEASES = {
    "nolan": {},
    "everything": EVERYTHING,
    "cpu-with-no-key": {
        "gpus": 0,
        "apiKey": {"secret": ""},
        "env": {"NOLAN_ALLOW_NO_KEY": "1"},
        "networkPolicy": {"enabled": False},
    },
    "a-release-name-of-the-greatest-length-that-helm-takes": {
        "replicas": 3,
        "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "34%"},
        "modelCache": {"existingClaim": "models"},
        "service": {"type": "LoadBalancer", "port": 80},
        "user": {"runAsUser": 1000540000, "runAsGroup": None, "fsGroup": None},
    },
}


def definitions():
    if folder := os.environ.get("CRD_FOLDER"):
        return [yaml.safe_load(file.read_text()) for file in Path(folder).glob("*.yaml")]
    return [stand_in(kind, *version.split("/")) for kind, version in CUSTOM_KINDS.items()]


def stand_in(kind, group, version):
    plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}],
        },
    }


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("etcd"), f"http://127.0.0.1:{free_port()}"
    command = ["etcd", f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    command += [f"--listen-peer-urls=http://127.0.0.1:{free_port()}", f"--data-dir={folder}/data"]
    with running(command, folder / "log", lambda: httpx.get(f"{url}/health").is_success):
        yield url


@pytest.fixture(scope="module")
def api(etcd, tmp_path_factory):
    folder, port, token = tmp_path_factory.mktemp("api"), free_port(), secrets.token_hex()
    key, tokens, certificate = folder / "key", folder / "tokens", folder / "apiserver.crt"
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    key.write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
    tokens.write_text(f"{token},admin,1,system:masters\n")
    flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": folder,
        "token-auth-file": tokens,
        "service-cluster-ip-range": "10.96.0.0/24",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "disable-admission-plugins": "ServiceAccount",  # no controller makes the default account
    }
    command = ["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
    url, headers = f"https://127.0.0.1:{port}", {"Authorization": f"Bearer {token}"}

    def connect():
        trust = ssl.create_default_context(cafile=certificate)
        return httpx.Client(base_url=url, headers=headers, verify=trust, timeout=120)

    def is_ready():
        return (folder / "apiserver.key").exists() and connect().get("/readyz").is_success

    with running(command, folder / "log", is_ready), connect() as client:
        for definition in definitions():
            client.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition).raise_for_status()
        eventually(lambda: all(f'"{kind}"' in client.get(f"/apis/{path}").text for kind, path in CUSTOM_KINDS.items()))
        helms = {"HELM_KUBEAPISERVER": url, "HELM_KUBETOKEN": token, "HELM_KUBECAFILE": str(certificate)}
        client.helm_env = helms | {"HOME": str(folder), "PATH": PATH}  # and so none of the user's clusters
        yield client


@pytest.fixture
def namespace(api):
    metadata = {"generateName": "test-", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    return api.post("/api/v1/namespaces", json={"metadata": metadata}).json()["metadata"]["name"]


def admit(api, namespace, template):
    body = {"metadata": template["metadata"] | {"generateName": "pod-"}, "spec": template["spec"]}
    return api.post(f"/api/v1/namespaces/{namespace}/pods", json=body)


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_installs_and_its_pods_are_restricted(api, namespace, release):
    helm("install", release, "--namespace", namespace, values=RELEASES[release], env=api.helm_env)
    deployments = api.get(f"/apis/apps/v1/namespaces/{namespace}/deployments").json()["items"]
    assert len(deployments) == 2
    for deployment in deployments:
        answer = admit(api, namespace, deployment["spec"]["template"])
        assert answer.status_code == 201, answer.text


def test_a_release_upgrades_to_the_fleet_in_the_docs(api, namespace):
    fleet = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1])
    helm("install", "nolan", "-n", namespace, values={}, env=api.helm_env)
    helm("upgrade", "nolan", "-n", namespace, "--reuse-values", values=fleet, env=api.helm_env)
    assert api.get(f"/apis/keda.sh/v1alpha1/namespaces/{namespace}/scaledobjects/nolan-server").is_success


def test_this_cluster_refuses_a_pod_that_is_not_restricted(api, namespace):
    template = pod(render({}), "server")
    del template["spec"]["securityContext"]["seccompProfile"]
    assert "violates PodSecurity" in admit(api, namespace, template).text


def test_this_cluster_refuses_a_misspelt_field(api, namespace):
    with pytest.raises(Failed, match="nodeAfinity"):
        helm("install", "nolan", "-n", namespace, values={"affinity": {"nodeAfinity": {}}}, env=api.helm_env)
