"""nvidia_smi.py GPUPOOL: checks the command's figures against nvidia-smi's, on a steady machine."""

import json
import shutil
import subprocess
import sys
import time

MIB = 1 << 20


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout


def query(kind, fields):
    lines = output("nvidia-smi", f"--query-{kind}={fields}", "--format=csv,noheader,nounits")
    return [line.split(", ") for line in lines.splitlines()]


def main(gpupool):
    if not shutil.which("nvidia-smi") or "UUID" not in output("nvidia-smi", "--list-gpus"):
        print("skipped: no GPU")
        return 77
    fields = "uuid,name,compute_cap,memory.total,memory.reserved,memory.free"
    cards = {uuid: rest for uuid, *rest in query("gpu", fields)}
    users = [row[0] for row in query("compute-apps", "gpu_uuid")]

    start = time.monotonic()
    states = json.loads(output(gpupool, "available", "--json"))["devices"]
    print(f"available: {(time.monotonic() - start) * 1e3:.0f} ms")
    assert states
    for state in states:
        name, _, total, reserved, free = cards[state["uuid"]]
        assert state["name"] == name, state
        assert abs(state["usable_bytes"] / MIB - (int(total) - int(reserved))) <= 2, state
        assert abs(state["free_bytes"] / MIB - int(free)) <= 2, state
        assert state["processes"] == users.count(state["uuid"]), state

    devices = json.loads(output(gpupool, "info", "--json"))["devices"]
    # `info` has CUDA's own numbers, and `available` predicts them.
    assert [device["uuid"] for device in devices] == [state["uuid"] for state in states]
    for device in devices:
        _, compute, total, reserved, _ = cards[device["uuid"]]
        assert device["compute"] == compute, device
        assert abs(device["total_bytes"] / MIB - (int(total) - int(reserved))) <= 2, device
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
