"""The chart's balancer container on loopback, with a stand-in for the cluster's DNS."""

import json
import os
import uuid
from contextlib import contextmanager

import httpx
from dnslib import QTYPE, RCODE, RR, SRV, A
from dnslib.server import DNSLogger, DNSServer

from benchmarks.support.server import free_port
from tests.deploy.support.chart import container, environment
from tests.deploy.support.programs import PATH, program, running
from tests.support.chat import eventually

SERVICE = "nolan-server.vision.svc.cluster.local."


class Dns:
    """Answers as CoreDNS does for the chart's headless Service, and as Docker does for the names in `hosts`."""

    def __init__(self, replicas=(), hosts=()):
        self.replicas, self.hosts = list(replicas), {f"{host}." for host in hosts}

    def __enter__(self):
        self.server = DNSServer(self, "127.0.0.1", 0, logger=DNSLogger(logf=lambda _: None))
        self.address = f"127.0.0.1:{self.server.server.server_address[1]}"
        self.server.start_thread()
        return self

    def __exit__(self, *_):
        self.server.stop()
        self.server.server.server_close()

    def resolve(self, request, _):
        reply, name = request.reply(), str(request.q.qname)
        pods = {f"pod-{replica.port}.{SERVICE}": replica.port for replica in self.replicas}
        if pods and name == f"_http._tcp.{SERVICE}":
            for pod, port in pods.items():
                reply.add_answer(RR(name, QTYPE.SRV, ttl=30, rdata=SRV(0, 100 // len(pods), port, pod)))
        elif name not in pods and name not in self.hosts:
            reply.header.rcode = RCODE.NXDOMAIN
        elif request.q.qtype == QTYPE.A:
            reply.add_answer(RR(name, ttl=30, rdata=A("127.0.0.1")))
        return reply


class Balancer:
    def __init__(self, folder, key):
        self.log, self.port = folder / "log", free_port()
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", headers=headers, timeout=600)

    def tried(self, request_id):
        """The ports of the replicas that a finished request was offered to, in order."""

        def entries():
            return [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if f'"{request_id}"' in line]

        eventually(entries)
        return [int(port) for place in entries()[0]["replicas"].split(", ") if (port := place.partition(":")[2])]

    def route(self, session=""):
        """The port of the replica that answers."""
        request_id = uuid.uuid4().hex
        self.http.get("/ready", headers={"X-Request-Id": request_id, "X-Session-ID": session})
        return next(reversed(self.tried(request_id)), None)

    def wait_for(self, replicas):
        """Until both pools hold these replicas and no other."""
        ports = {replica.port for replica in replicas}
        eventually(lambda: {self.route(f"probe {index}") for index in range(32)} == ports)
        eventually(lambda: {self.route() for _ in range(8)} <= ports)


@contextmanager
def start_balancer(objects, dns, folder, key="none", **variables):
    program("nginx")
    for name, text in objects["ConfigMap", "nolan-balancer"]["data"].items():
        (folder / name).write_text(text)
    spec, balancer = container(objects, "balancer"), Balancer(folder, key)
    command = [word.replace(spec["volumeMounts"][0]["mountPath"], str(folder)) for word in spec["command"]]
    # Under root, nginx's workers would become `nobody`, who cannot write here.
    command += ["-g", "user root;"] if os.geteuid() == 0 else []
    here = {"PATH": PATH, "TMPDIR": str(folder), "DNS_SERVER": dns.address, "LISTEN": f"127.0.0.1:{balancer.port}"}
    probe = spec["readinessProbe"]["httpGet"]["path"]
    env = environment(objects, "balancer") | here | variables
    with running(command, balancer.log, lambda: balancer.http.get(probe).is_success, env=env):
        yield balancer
