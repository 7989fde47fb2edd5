import asyncio
import json
import math
import re
import subprocess

import yaml

from contextcodec.streaming.call.invite import parse_invite
from tests.deploy.callers import caller
from tests.deploy.programs import DEPLOY, ROOT, Prometheus, Replica, grafana_queries, until
from tests.support import TOKEN, exchange, needs

RULES = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]


def output_of(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@needs("promtool")
def test_the_rules_pass_their_tests():
    output_of("promtool", "check", "config", "--syntax-only", "deploy/prometheus/prometheus.yml")
    output_of("promtool", "test", "rules", "deploy/prometheus/alerts.test.yml")


def test_each_alert_is_tested_and_has_its_entry_in_the_runbook():
    names = [rule["alert"] for rule in RULES]
    assert re.findall(r"(?m)^### (.*)", (ROOT / "docs" / "reference" / "runbook.md").read_text()) == names
    assert [rule["annotations"]["runbook"] for rule in RULES] == [
        f"docs/reference/runbook.md#{name.lower()}" for name in names
    ]
    cases = yaml.safe_load((DEPLOY / "prometheus" / "alerts.test.yml").read_text())["tests"]
    assert {check["alertname"] for case in cases for check in case["alert_rule_test"] if check["exp_alerts"]} == {
        *names
    }


@needs("prometheus")
async def test_every_query_and_rule_finds_data_in_a_real_prometheus(tmp_path, speech):
    async def microphone():
        while not done.is_set():
            yield speech[:640]
            await asyncio.sleep(0.04)

    def all_have_data():
        empty[:] = [query for query in queries if not any(map(math.isfinite, prometheus.values(query)))]
        return not empty

    series = {found for rule in RULES for found in re.findall(r"contextcodec_\w+(?:{.*?})?", rule["expr"])}
    queries, empty, done = [*grafana_queries().values(), *series], [], asyncio.Event()
    with Replica(tmp_path) as replica, Prometheus(tmp_path, replica) as prometheus:
        session = asyncio.create_task(exchange(replica.url, "loopback", microphone(), token=TOKEN))
        async with caller(parse_invite(f"{replica.url}/#room=echo&token={TOKEN}"), "Echo"):
            await asyncio.gather(asyncio.to_thread(until, all_have_data), return_exceptions=True)
        done.set()
        await session
    assert empty == []


@needs("docker-compose")
def test_compose_needs_no_setting_and_publishes_only_the_proxy_and_each_replicas_udp():
    services = json.loads(output_of("docker-compose", "config", "--format", "json"))["services"]
    ports = [(name, port) for name, service in services.items() for port in service.get("ports", [])]
    assert {name for name, port in ports if port["protocol"] == "tcp" and port.get("host_ip") != "127.0.0.1"} == {
        "caddy"
    }
    for name in ("codec-1", "codec-2"):
        first = int(services[name]["environment"]["CONTEXTCODEC_UDP_PORT"])
        published = [(int(port["published"]), port["target"], port["protocol"]) for port in services[name]["ports"]]
        assert published == [(first, first, "udp"), (first + 1, first + 1, "udp")]
    assert len({port["published"] for _, port in ports}) == len(ports)
    folders = [mount["source"] for service in services.values() for mount in service["volumes"] if "bind" in mount]
    assert sorted(folders) == [str(DEPLOY / name) for name in ("caddy", "grafana", "prometheus")]
