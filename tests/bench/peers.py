"""Us, a tuned Kopf operator, and the API server's own floor, on the same workload."""

import os
import statistics
import sys
import time
from pathlib import Path

from tests.bench import rig
from tests.bench.rig import Sightings, fresh_lab, observed

EDITS = 21
MEASURES = {
    "cold": "Converge from cold (s)",
    "change": "Change every resource (s)",
    "cpu": "Controller CPU, cold (s)",
    "servers": "Control plane CPU, cold (s)",
    "latency": "One edit until its child is updated, median (ms)",
    "restart": "Restart until an edit made meanwhile lands (s)",
    "writes": "Writes on restart per converged resource",
    "memory": "Memory, PSS, at rest (MiB)",
    "peak": "Memory, PSS, peak (MiB)",
}


def start_ours(lab):
    lab.operator(rig.WORKLOAD)
    return lab.spawn("watch")


def kopf_environment(lab):
    plane = lab.plane
    return {
        "BENCH_SERVER": f"https://127.0.0.1:{plane.port}",
        "BENCH_TOKEN": plane.token,
        "BENCH_CERTIFICATE": str(plane.certificate),
    }


def start_kopf(lab):
    operator = Path(__file__).with_name("kopf_operator.py")
    arguments = ["-m", "kopf", "run", "--standalone", "--quiet", "--namespace", lab.namespace, operator]
    return lab.spawn(*arguments, program=[sys.executable], env=kopf_environment(lab))


def floor(size, spec):
    """Five bare writes per resource, from eight connections."""
    with fresh_lab() as lab:
        os.environ.update(kopf_environment(lab))
        from tests.bench.kopf_operator import children

        parents = lab.each(lambda number: lab.thing(f"thing{number}", spec), range(size))

        def writes(parent):
            name, uid = parent["metadata"]["name"], parent["metadata"]["uid"]
            lab.patch("thing", name, {"metadata": {"finalizers": ["test.dev/floor"]}})
            for _, plural, body in children(name, uid, spec):
                lab.request(
                    "PATCH", f"{lab.path(plural, name)}?fieldManager=floor", body, "application/apply-patch+yaml"
                )
            lab.patch("thing", name, {"status": {"observedGeneration": 1}}, subresource="/status")

        started = time.perf_counter()
        lab.each(writes, parents)
        return time.perf_counter() - started


def contest(start, size, spec):
    figures = {}
    with fresh_lab() as lab:
        rig.populate(lab, size, spec)
        servers = [process.pid for process in lab.plane.processes.values()]
        spent = sum(map(rig.cpu_seconds, servers))
        with Sightings(lab, "thing", observed(1)) as done:
            started, operator = time.perf_counter(), start(lab)
            with rig.peak_memory(pid := operator.process.pid) as samples:
                figures["cold"] = done.wait(size) - started
        figures["servers"] = sum(map(rig.cpu_seconds, servers)) - spent
        rig.settle(pid)
        figures["profile"] = rig.cpu_profile(pid)
        figures |= {"cpu": rig.cpu_seconds(pid), "memory": rig.pss_mebibytes(pid), "peak": max(samples)}

        with Sightings(lab, "thing", observed(2)) as done:
            started = time.perf_counter()
            lab.each(lambda number: lab.edit(f"thing{number}", v="2"), range(size))
            figures["change"] = done.wait(size) - started
        rig.settle(pid)

        latencies = []
        with Sightings(lab, "configmap", lambda child: child["data"].get("v") == "3") as done:
            for number in range(EDITS):
                started = time.perf_counter()
                lab.edit(f"thing{number}", v="3")
                latencies.append(done.wait(number + 1) - started)
                # Single edits, as people make them.
                time.sleep(0.3)
        figures["latency"] = statistics.median(latencies) * 1000

        rig.settle(pid)
        operator.kill()
        lab.edit(f"thing{size // 2}", v="4")
        before = rig.server_writes(lab)
        with Sightings(lab, "configmap", lambda child: child["data"].get("v") == "4") as done:
            started, operator = time.perf_counter(), start(lab)
            figures["restart"] = done.wait(1) - started
        rig.settle(operator.process.pid)
        figures["writes"] = round((rig.server_writes(lab) - before) / (size - 1), 1)
    return figures


def main(sizes):
    for size in map(int, sizes or (100, 1000, 10000)):
        # A /16 has room for 10,000 Services, but allocating their addresses would then dwarf everything else.
        spec = rig.SPEC | {"service": size <= 1000}
        ours, kopf, bare = contest(start_ours, size, spec), contest(start_kopf, size, spec), floor(size, spec)
        print(f"\n{size:,} resources; floor {bare:.1f} s, ours / floor {ours['cold'] / bare:.2f}\n")
        print("| | Ours | Kopf | Kopf / ours |\n|---|---|---|---|")
        for key, label in MEASURES.items():
            ratio = f"{kopf[key] / ours[key]:.1f}" if ours[key] else ""
            print(f"| {label} | {ours[key]:.3g} | {kopf[key]:.3g} | {ratio} |", flush=True)
        print(f"\nOur CPU seconds, cold: {ours['profile']}")
