"""Each room includes only what it may, so that the design's lines stay drawn."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LIBRARIES = {"libtorch": r"(ATen|c10|torch)/.*", "mpi": r"mpi\.h", "nccl": r"nccl\.h|cuda.*\.h", "boost": r"boost/.*"}

# Inner folders come before those that hold them.
MAY_USE = {
    "common": set(),
    "estimators": {"common"},
    "hooks": {"common", "estimators", "libtorch"},
    "distributed": {"common", "mpi", "nccl"},
    "plugin/records": {"common"},
    "plugin": {"common", "estimators", "hooks", "distributed", "plugin/records", "libtorch"},
    "launch/command": {"common", "estimators", "plugin/records"},
}


def room_of(path):
    return next((room for room in MAY_USE if path.is_relative_to(ROOT / room)), None)


def sources(room):
    return [path for path in (ROOT / room).rglob("*") if path.suffix in (".h", ".cpp") and room_of(path) == room]


def includes(path):
    """The project's files, as paths, and the outside libraries, as names, that a file includes."""
    for name in re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE):
        candidates = [ROOT / name, *(ROOT / room / "include" / name for room in MAY_USE)]
        yield from (candidate for candidate in candidates if candidate.is_file())
        yield from (library for library, pattern in LIBRARIES.items() if re.fullmatch(pattern, name))


@pytest.mark.parametrize("room", MAY_USE)
def test_a_room_includes_only_what_it_may(room):
    assert sources(room)
    for path in sources(room):
        used = {room_of(item) if isinstance(item, Path) else item for item in includes(path)}
        assert used <= MAY_USE[room] | {room, "boost"}, path


def test_the_main_header_brings_only_public_headers_and_libtorch():
    pending, libraries = [ROOT / "plugin/include/apex_hooks/apex_hooks.h"], set()
    while pending:
        path = pending.pop()
        assert path.parent.name == "apex_hooks"
        for item in includes(path):
            pending.append(item) if isinstance(item, Path) else libraries.add(item)
    assert libraries == {"libtorch"}


def test_no_two_headers_define_the_same_type():
    """The rooms are linked into one library, where two such types would silently share their methods."""
    places = defaultdict(list)
    for path in (path for room in MAY_USE for path in sources(room) if path.suffix == ".h"):
        namespace = None
        for line in path.read_text().splitlines():
            if match := re.match(r"namespace (\S+) {", line):
                namespace = match[1]
            if match := re.match(r"(?:struct|class) (\w+)(?: final)?(?: : .*)? {", line):
                places[namespace, match[1]].append(path)
    assert len(places) > 50
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
