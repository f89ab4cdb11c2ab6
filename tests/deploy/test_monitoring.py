"""A real Prometheus scrapes a real server, and answers every query that we ship."""

import json
import re
from pathlib import Path

import httpx
import pytest
import yaml

from benchmarks.support.photos import photo, question
from benchmarks.support.server import free_port
from tests.deploy.support.chart import EVERYTHING, FILES, render
from tests.deploy.support.programs import ROOT, run, running
from tests.support.chat import ask, eventually

ALERT_TESTS = Path(__file__).with_name("alerts_test.yml")
ALERTS = yaml.safe_load((FILES / "alerts.yml").read_text())
# By launcher, the labels of its series. The operator names the job after the Service.
LABELS = {"compose": {"job": "nolan"}, "chart": {"job": "nolan-server", "namespace": "vision"}}


def rules(alerts):
    return [rule for group in alerts["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


@pytest.fixture(scope="module")
def query(tiny, objects, tmp_path_factory):
    """Compose's configuration, with the server's address in the place of DNS, and a job like the operator's."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    config, targets = yaml.safe_load((ROOT / "deploy/compose/prometheus.yml").read_text()), [f"127.0.0.1:{tiny.port}"]
    (endpoint,) = objects["ServiceMonitor", "nolan-server"]["spec"]["endpoints"]
    config["global"]["scrape_interval"] = "1s"
    config["scrape_configs"][0] |= {"dns_sd_configs": [], "static_configs": [{"targets": targets}]}
    static = [{"targets": targets, "labels": LABELS["chart"]}]
    config["scrape_configs"].append({"job_name": "chart", "metrics_path": endpoint["path"], "static_configs": static})
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (folder / "alerts.yml").write_text(json.dumps(ALERTS))

    def query(expression):
        answer = httpx.post(f"http://{address}/api/v1/query", data={"query": expression}, timeout=60)
        assert answer.is_success, answer.text
        return [float(series["value"][1]) for series in answer.json()["data"]["result"]]

    def is_ready():
        return httpx.get(f"http://{address}/-/ready").is_success

    def sees_traffic():
        ask(tiny, question(photo("coffee")), nolan_mode="plus")
        return len(query("sum by (job) (rate(nolan_tokens_total[5m])) > 0")) == len(LABELS)

    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with running([*command, f"--web.listen-address={address}"], folder / "log", is_ready, cwd=folder):
        eventually(sees_traffic, 300)
        yield query


def test_promtool_takes_the_configuration(tmp_path):
    for source in (ROOT / "deploy/compose/prometheus.yml", FILES / "alerts.yml"):
        (tmp_path / source.name).write_text(source.read_text())
    assert f"{len(rules(ALERTS))} rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_each_alert_fires_when_it_should_and_not_before():
    assert "SUCCESS" in run("promtool", "test", "rules", ALERT_TESTS)
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(rule["alert"], fires) for rule in rules(ALERTS) for fires in (True, False)}


@pytest.mark.parametrize("launcher", LABELS)
def test_alerts_read_series_that_exist_and_are_quiet_on_a_healthy_server(query, objects, launcher):
    for rule in rules(ALERTS if launcher == "compose" else objects["PrometheusRule", "nolan-server"]["spec"]):
        selectors = re.findall(r"[\w:]+\{.*?\}", rule["expr"])
        assert selectors and all(query(selector) for selector in selectors), rule["alert"]
        if rule["alert"] in ("NolanDown", "NolanErrors", "NolanQueueLong"):  # the rest go by the machine's speed
            assert query(rule["expr"]) == []


@pytest.mark.parametrize("launcher", LABELS)
def test_every_line_of_the_dashboard_has_data(query, objects, launcher):
    dashboard = json.loads(objects["ConfigMap", "nolan-dashboard"]["data"]["nolan.json"])
    variables = {"__rate_interval": "5m", "namespace": ".*"} | LABELS[launcher]
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    expressions += [
        re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1]
        for variable in dashboard["templating"]["list"]
        if variable["type"] == "query"
    ]
    assert any("nolan_divergence" in expression for expression in expressions)
    for expression in expressions:
        values = query(re.sub(r"\$(\w+)", lambda match: variables[match[1]], expression))
        assert any(value >= 0 for value in values), expression  # not empty, and not NaN


def test_each_of_the_autoscalers_queries_gives_one_number(query, objects):
    triggers = objects["ScaledObject", "nolan-server"]["spec"]["triggers"]
    assert {trigger["name"]: len(query(trigger["metadata"]["query"])) for trigger in triggers} == {
        "waiting": 1,
        "running": 1,
    }
