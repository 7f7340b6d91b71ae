"""`train` on two hosts: network namespaces with host names of their own, joined by a veth pair."""

import os
import shutil
import subprocess

import pytest

# What mpirun calls in place of ssh. The second argument onwards is a command line for the host's shell.
AGENT = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "%s$host" unshare --uts sh -c "hostname $host && $*"
"""
HOSTS = {"n1": "10.99.0.1/24", "n2": "10.99.0.2/24"}


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def on_two_hosts(run, tmp_path):
    prefix = f"apex{os.getpid()}"
    try:
        for host in HOSTS:
            ip("netns", "add", prefix + host)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be made here: {error}")
    agent = tmp_path / "agent"
    agent.write_text(AGENT % prefix)
    agent.chmod(0o755)
    settings = {"PRTE_MCA_plm_ssh_agent": str(agent), "OMPI_MCA_plm_rsh_agent": str(agent), "OMP_NUM_THREADS": "1"}

    def on_two_hosts(*command_on_each):
        """Each argument is the command of one host's two ranks."""
        words = []
        for host, command in zip(HOSTS, command_on_each, strict=True):
            words += [":", "-np", 2, "--host", f"{host}:2", shutil.which(command[0]), *command[1:]]
        return run(agent, "n1", "mpirun", "--bind-to", "none", *words[1:], env=settings)

    try:
        ip("-n", prefix + "n1", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", prefix + "n2")
        for host, address in HOSTS.items():
            ip("-n", prefix + host, "address", "add", address, "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", prefix + host, "link", "set", device, "up")
        yield on_two_hosts
    finally:
        for host in HOSTS:
            ip("netns", "delete", prefix + host)


TRAIN = ["train", "--apex-hooks", "--apex-log", "run.jsonl", "--steps", 3]


def test_train_runs_on_two_hosts(on_two_hosts, records):
    result = on_two_hosts(TRAIN, TRAIN)
    assert result.returncode == 0, result.stderr
    assert records("run")[0]["hosts"] == 2
    assert records("step")[0]["flops"]["model"] == 4_433_805_312
    assert [rank["host"] for rank in records("summary")[0]["by_rank"]] == ["n1", "n1", "n2", "n2"]


def test_a_fault_on_the_second_host_is_named_with_it(on_two_hosts):
    result = on_two_hosts(TRAIN, [*TRAIN, "--seed", 99])
    assert result.returncode != 0
    assert "ranks 2-3 on n2" in result.stderr


def test_the_check_command_measures_the_link(on_two_hosts):
    result = on_two_hosts(["apex-hooks", "check"], ["apex-hooks", "check"])
    assert result.returncode == 0, result.stderr
    assert "4 ranks and 2 hosts" in result.stdout and "median of 2 links" in result.stdout
