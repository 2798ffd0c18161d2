"""Limits as systemd and Slurm set them: on a cgroup below the mount's root, or on one of its ancestors."""

import os

import pytest

from tokext.compute import cores, memory

V2, V1 = "0::/slurm/job/step\n", "5:memory:/slurm/job/step\n4:cpu,cpuacct:/slurm/job/step\n1:name=systemd:/other\n"


@pytest.fixture
def mount(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")

    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (V2, {"slurm/job/step/cpu.max": "300000 100000", "slurm/other/cpu.max": "100000 100000"}, 3),
        (V2, {"slurm/job/step/cpu.max": "max 100000", "slurm/job/cpu.max": "200000 100000"}, 2),
        (V1, {"cpu/slurm/job/step/cpu.cfs_quota_us": "400000", "cpu/slurm/job/step/cpu.cfs_period_us": "100000"}, 4),
        # A container with no cgroup namespace has its own cgroup, here /slurm/job, as the mount's root.
        (V2, {"step/cpu.max": "500000 100000", "cpu.max": "800000 100000"}, 5),
        ("0::/../outside\n", {"cpu.max": "800000 100000"}, 8),
    ],
)
def test_the_tightest_cpu_limit_above_the_process_counts(mount, membership, files, expected):
    assert cores.usable_cores(mount(membership, files)) == expected


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage", "cache"),
    [
        (V2, "slurm/job", "memory.max", "memory.current", "inactive_file"),
        (V1, "memory/slurm/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_memory_limit_above_the_process_counts(mount, membership, folder, limit, usage, cache):
    files = {limit: "1000", usage: "700", "memory.stat": f"{cache} 200", f"step/{limit}": "max"}
    assert memory.available_bytes(mount(membership, {f"{folder}/{name}": text for name, text in files.items()})) == 500
