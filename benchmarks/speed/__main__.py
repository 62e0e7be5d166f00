"""Times every feature, cold and warm, beside its limit and its fastest peer.

python -m benchmarks.speed [TEXT ...]    # only cases whose module or label contains a TEXT
"""

import importlib
import json
import pkgutil
import subprocess
import sys
import threading
from pathlib import Path

import jax
import psutil

from benchmarks.speed.timing import once, warm


def peak_heap(job):
    """Runs `job`; returns its seconds, and how far it raised memory that no file backs."""
    process, done = psutil.Process(), threading.Event()

    def heap():
        memory = process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    samples = [heap()]

    def watch():
        while not done.wait(0.01):
            samples.append(heap())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds = once(job)
    finally:
        done.set()
        watcher.join()
    return seconds, max(*samples, heap()) - samples[0]


def measure(module, label):
    jax.config.update("jax_enable_x64", True)
    case = importlib.import_module(f"benchmarks.speed.{module}").CASES[label]()
    cold, heap = peak_heap(case.run)
    return {
        "cold": cold,
        "heap": heap,
        "warm": min(warm(case.run), warm(case.run)) if cold < 5 else once(case.run),
        "limit": {name: min(once(job), warm(job)) for name, job in case.limit.items()},
        "peers": {name: warm(job) for name, job in case.peers.items()},
    }


def show(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def row(label, result):
    ours = result["warm"]
    limits = [f"{ours / time:.2g} x {name}" for name, time in result["limit"].items()]
    peer = ""
    if result["peers"]:
        name, time = min(result["peers"].items(), key=lambda item: item[1])
        peer = f"{name}: {show(time)}, {time / ours:.3g} x ours"
    cells = [label, show(result["cold"]), show(ours), f"{result['heap'] / 1e6:.0f} MB"]
    return "| " + " | ".join([*cells, "; ".join(limits), peer]) + " |"


def main(filters):
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {psutil.cpu_count()} cores\n")
    print("| Job | First call | Warm | Peak extra memory | Against the limit | Fastest peer |")
    print("|---|---|---|---|---|---|")
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name in ("__main__", "timing"):
            continue
        for label in importlib.import_module(f"benchmarks.speed.{module.name}").CASES:
            if filters and not any(text in f"{module.name} {label}" for text in filters):
                continue
            command = [sys.executable, "-m", "benchmarks.speed", "--case", module.name, label]
            child = subprocess.run(command, capture_output=True, text=True)
            if child.returncode:
                print(f"| {label} | not run: {child.stderr.strip().splitlines()[-1:]} | | | | |")
            else:
                print(row(label, json.loads(child.stdout.splitlines()[-1])), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--case"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(sys.argv[1:])
