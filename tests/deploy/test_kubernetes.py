"""What can be checked of the manifests with no cluster."""

import os
import subprocess

import yaml

from tests.deploy.programs import DEPLOY

FOLDER = DEPLOY / "kubernetes"
FILES = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
OBJECTS = [each for name in FILES for each in yaml.safe_load_all((FOLDER / name).read_text())]


def specs(kind):
    return [each["spec"] for each in OBJECTS if each["kind"] == kind]


def test_each_pod_that_there_can_be_listens_on_the_udp_ports_that_lead_to_it_alone(tmp_path):
    [pods], [scaler] = specs("StatefulSet"), specs("HorizontalPodAutoscaler")
    [container] = pods["template"]["spec"]["containers"]
    (tmp_path / "contextcodec").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "contextcodec").chmod(0o755)
    taken = []
    for pod in (f"contextcodec-{number}" for number in range(scaler["maxReplicas"])):
        env = {"POD": pod, "PATH": f"{tmp_path}:{os.defpath}"}
        *command, first = subprocess.check_output(container["command"], env=env, text=True).split()
        [service] = [
            each for each in specs("Service") if each["selector"] == {"statefulset.kubernetes.io/pod-name": pod}
        ]
        ports = [(port["protocol"], port["port"], port["nodePort"]) for port in service["ports"]]
        assert command == ["serve", "--udp-port"]
        assert ports == [("UDP", number, number) for number in (int(first), int(first) + 1)]
        assert service["publishNotReadyAddresses"]
        taken += ports
    assert len(set(taken)) == len(taken)


def test_only_the_proxy_takes_tcp_from_outside():
    outside = [each for each in specs("Service") if each.get("type") in ("NodePort", "LoadBalancer")]
    tcp = [each["selector"] for each in outside if any(port.get("protocol") != "UDP" for port in each["ports"])]
    assert tcp == [{"app": "contextcodec-proxy"}]
    assert not [word for name in FILES for word in ("hostNetwork", "hostPort") if word in (FOLDER / name).read_text()]
