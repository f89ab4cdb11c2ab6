"""The chart, as helm renders it."""

import json

import yaml

from tests.deploy.support.programs import ROOT, run

CHART = ROOT / "deploy/chart"
FILES = CHART / "files"
EVERYTHING = {
    "model": "Qwen/Qwen2.5-VL-7B-Instruct",
    "gpus": 2,
    "image": {"repository": "example/nolan-vllm", "tag": "1", "pullSecrets": ["pull"]},
    "extraArgs": ["--mm-processor-kwargs", '{"max_pixels": 1003520}'],
    "env": {"NOLAN_MODE": "base"},
    "hubToken": {"secret": "nolan"},
    "resources": {"limits": {"memory": "64Gi"}},
    "modelCache": {"persistent": True, "storageClass": "shared"},
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "podAnnotations": {"team": "vision"},
    "ingress": {"enabled": True, "host": "nolan.example.com", "className": "nginx", "tlsSecret": "tls"},
    "httpRoute": {"enabled": True, "parentRefs": [{"name": "public"}], "hostnames": ["nolan.example.com"]},
    "networkPolicy": {
        "clients": [{"namespaceSelector": {"matchLabels": {"team": "vision"}}}],
        "extraEgress": [{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}],
    },
    "monitoring": {"enabled": True, "labels": {"release": "kube-prometheus-stack"}},
    "autoscaling": {"enabled": True},
}


def helm(*args, values, **options):
    values = {"image": {"repository": "example/nolan-vllm"}} | values
    return run("helm", *args, CHART, "--values", "-", input=json.dumps(values), **options)


def render(values):
    """The objects of the release `nolan` in the namespace `vision`, by (kind, name)."""
    documents = yaml.safe_load_all(helm("template", "nolan", "--namespace", "vision", values=values))
    return {(found["kind"], found["metadata"]["name"]): found for found in documents if found}


def pod(objects, component):
    return objects["Deployment", f"nolan-{component}"]["spec"]["template"]


def container(objects, component):
    return pod(objects, component)["spec"]["containers"][0]


def environment(objects, component, secrets=None):
    """What the kubelet would give the container. `secrets` is {(secret, key): value}."""

    def value(entry):
        if "value" in entry:
            return entry["value"]
        reference = entry["valueFrom"]["secretKeyRef"]
        return secrets[reference["name"], reference["key"]]

    return {entry["name"]: value(entry) for entry in container(objects, component)["env"]}
