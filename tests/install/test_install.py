"""The library as other projects get it: installed or fetched, then built against and run outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = Path(os.environ["APEX_HOOKS_TEST_BUILD"])
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
HOOKS = ["--apex-hooks", "--apex-log", "run.jsonl"]

pytestmark = pytest.mark.skipif(CACHE["APEX_HOOKS_WITH_MPI"] != "ON", reason="this build has no MPI")


def settings(*names):
    return [f"-D{name}={CACHE[name]}" for name in names]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has since been moved."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True, capture_output=True)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def succeed(run):
    def succeed(*command, **how):
        result = run(*command, limit=800, **how)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return succeed


@pytest.fixture
def configure(tmp_path, source):
    def configure(project, *flags):
        shutil.copytree(HERE / project, tmp_path / project)
        shutil.copy(source / "examples/quickstart.cpp", tmp_path / project)
        same = settings("CMAKE_CXX_COMPILER", "CMAKE_EXE_LINKER_FLAGS", "CMAKE_SHARED_LINKER_FLAGS")
        return ["cmake", "-S", project, "-B", "build", "-G", CACHE["CMAKE_GENERATOR"], *same, *flags]

    return configure


@pytest.fixture
def build_and_run_ranks(succeed, records):
    def build_and_run_ranks():
        succeed("cmake", "--build", "build", "--target", "ranks")
        succeed("build/ranks", *HOOKS, ranks=2)
        (step,) = records("step")
        assert (step["flops"]["forward"], step["mpi"]["calls"]) == (2 * (2 * 4 * 4 * 4), 2)

    return build_and_run_ranks


def test_the_quickstart_builds_against_an_install(prefix, configure, succeed, records):
    succeed(*configure("job", f"-DCMAKE_PREFIX_PATH={prefix}"))
    succeed("cmake", "--build", "build", "--target", "quickstart")
    assert str(prefix) in succeed("ldd", "build/quickstart")
    succeed("build/quickstart", *HOOKS)
    assert records("parameters")[0]["total"] == 2 * 256 * 1024 + 1024 + 256
    matmul = 2 * 64 * 256 * 1024  # two in forward, and three in backward: the input needs no gradient
    assert [step["flops"]["model"] for step in records("step")] == [5 * matmul] * 20


def test_every_library_links_beside_the_users_own_torch(prefix, configure, succeed, build_and_run_ranks):
    own_torch = "NOTFOUND" in CACHE["LibTorch_torch_cuda"]  # a CUDA build's TorchConfig.cmake needs nvcc
    succeed(*configure("job", f"-DCMAKE_PREFIX_PATH={prefix};{CACHE['LibTorch_ROOT_DIR']}", f"-DOWN_TORCH={own_torch}"))
    build_and_run_ranks()


def test_a_project_finds_the_build_folder_as_it_does_under_launch_env(configure, succeed, build_and_run_ranks):
    succeed(*configure("job"))  # ctest too has the build's bin/ on PATH
    build_and_run_ranks()
    assert str(BUILD / "lib") in succeed("ldd", "build/ranks")


def test_the_estimators_need_neither_libtorch_nor_mpi(prefix, configure, succeed):
    without = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("LibTorch", "MPI", "Boost")]
    succeed(*configure("estimators", f"-DCMAKE_PREFIX_PATH={prefix}", *without))
    succeed("cmake", "--build", "build")
    succeed("build/peak")
    assert not re.search(r"libtorch|libc10|libmpi", succeed("ldd", "build/peak"))


def test_another_release_of_libtorch_is_refused_by_name(prefix, configure, run, tmp_path):
    other = tmp_path / "other/share/cmake/Torch"
    other.mkdir(parents=True)
    (other / "TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "1.13.1")\n')
    result = run(*configure("job", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DLibTorch_ROOT_DIR={tmp_path}/other"))
    assert result.returncode != 0
    assert "the LibTorch found is '1.13.1'" in " ".join(result.stderr.split())


def test_the_installed_command_watches_a_job(prefix, succeed, records):
    succeed(prefix / "bin/apex-hooks", "run", *HOOKS, "--", "unedited_job", "sgd", "mpi", "reduce", ranks=2)
    assert (records("run")[0]["ranks"], records("summary")[0]["steps"]) == (2, 6)


@pytest.mark.skipif("ccache" not in CACHE.get("CMAKE_CXX_COMPILER_LAUNCHER", ""), reason="too slow without ccache")
def test_fetch_content_from_a_git_url(configure, succeed, build_and_run_ranks, source, tmp_path):
    git = ["git", "--git-dir", tmp_path / "repository", "--work-tree", source]
    succeed("git", "init", "--bare", "--initial-branch=main", "repository")
    succeed(*git, "add", "--all")
    succeed(*git, "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "--message=snapshot")

    launcher = [sys.executable, "-S", HERE / "reuse_build.py", tmp_path / "build/_deps/apexhooks-src", source, BUILD]
    flags = [
        f"-DREPOSITORY=file://{tmp_path}/repository",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={';'.join(map(str, launcher))}",
        *settings("CMAKE_BUILD_TYPE", "CMAKE_CXX_FLAGS_RELEASE", "LibTorch_ROOT_DIR"),
    ]
    succeed(*configure("job", *flags))
    build_and_run_ranks()
