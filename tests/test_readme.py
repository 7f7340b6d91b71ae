"""The README and the manual stay true to the tree."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_readmes_code_is_the_quickstarts():
    snippet = re.search(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    lines = [line.split("//")[0].strip() for line in snippet.splitlines() if line]
    assert len(lines) == 3
    for line in lines:
        assert line in (ROOT / "examples/quickstart.cpp").read_text()


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_flag_is_in_the_table_of_options():
    flags = set(re.findall(r'\{"(apex-[a-z-]+)"', (ROOT / "plugin/options.cpp").read_text()))
    assert flags
    assert flags == set(re.findall(r"^\| `--(apex-[a-z-]+)", (ROOT / "docs/options.md").read_text(), re.MULTILINE))
