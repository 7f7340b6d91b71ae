"""pip installs the package outside the checkout, where it runs a job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("scikit_build_core")

SOURCE = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
JOB = """
import torch, apex_hooks
model = torch.nn.Linear(16, 16)
hooks = apex_hooks.attach(model, log="run.jsonl", peak_tflops=1)
model(torch.ones(4, 16)).sum().backward()
hooks.step(tokens=4)
print("from", apex_hooks.__file__)"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("CMakeLists.txt", "pyproject.toml"):
        shutil.copy(SOURCE / name, folder)
    for name in ("cmake", "common", "distributed", "estimators", "hooks", "launch", "plugin", "python"):
        shutil.copytree(SOURCE / name, folder / name)
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@invalid commit -q -m test"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    return folder


@pytest.fixture
def pip(run, tmp_path):
    """Builds with the main build's commands and relative paths, so that ccache already has every object."""
    build = os.path.relpath(os.environ["APEX_HOOKS_TEST_BUILD"], SOURCE)
    settings = [f"--config-settings=build-dir={'build' if build.startswith('..') else build}"]
    environment = {"PYTHONPATH": "", "TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path.parent)}
    if shutil.which("ccache"):
        environment["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
    if shutil.which("mold"):
        environment["LDFLAGS"] = "-fuse-ld=mold"

    def pip(command, *words):
        result = run(*PIP, command, *OFFLINE, *settings, *words, env=environment, limit=800)
        assert result.returncode == 0, result.stdout + result.stderr

    return pip


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_runs_a_job(way, repository, pip, run, records, tmp_path):
    package = f"git+{repository.as_uri()}"
    if way == "wheel":
        pip("wheel", repository)
        (package,) = tmp_path.glob("apex_hooks-*.whl")
        shutil.rmtree(repository / "build")
    site = tmp_path / "site"
    pip("install", "--target", site, package)

    job = run(sys.executable, "-c", JOB, env={"PYTHONPATH": str(site)})
    assert f"from {site}" in job.stdout, job.stderr
    assert [summary["flops"]["model"] for summary in records("summary")] == [2 * 2 * 4 * 16 * 16]
    assert (site / "apex_hooks" / "py.typed").exists()
    for words in (["report", "run.jsonl"], ["check", "--help"]):
        command = run(site / "bin" / "apex-hooks", *words, env={"PYTHONPATH": str(site)})
        assert command.returncode == 0, command.stderr


def configure(run, *flags, env=None):
    result = run("cmake", "-S", SOURCE, "-B", "build", "-G", "Ninja", "-DAPEX_HOOKS_BUILD_TESTS=OFF", *flags, env=env)
    return result.returncode, " ".join(result.stderr.split())


def test_a_missing_torch_is_named(run):
    assert run(sys.executable, "-m", "venv", "--without-pip", "bare").returncode == 0
    status, errors = configure(run, "-DSKBUILD=ON", "-DPython_EXECUTABLE=bare/bin/python")
    assert status != 0
    assert "Install torch first" in errors


def test_torch_is_found_through_pips_isolation_and_missing_libraries_are_named(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.path = [it for it in sys.path if '-packages' not in it]"
    )
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_simdjson=ON"]
    isolated = {"PYTHONPATH": str(tmp_path), "PYTHONNOUSERSITE": "1"}
    status, errors = configure(run, "-DSKBUILD=ON", f"-DPython_EXECUTABLE={sys.executable}", *hidden, env=isolated)
    assert status != 0
    assert "apt-get install libfmt-dev libsimdjson-dev" in errors


def test_a_build_without_pythons_headers_leaves_the_package_out(run):
    status, errors = configure(run, "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON")
    assert status == 0
    assert "The Python package is left out: it needs Python's headers" in errors
