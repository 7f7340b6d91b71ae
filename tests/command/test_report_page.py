"""The page of apex-hooks report, in a real browser."""

import json
import shutil

import pytest
from browser import Browser

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(run, browser, tmp_path):
    """show(*logs) opens their page, and requires that it asks for nothing and that the console stays empty."""

    def show(*logs):
        run("apex-hooks", "report", *logs, "--html", "page.html").check_returncode()
        browser.open(tmp_path / "page.html")
        text = browser.value("document.body.innerText")
        assert browser.requests() == [(tmp_path / "page.html").as_uri()]
        assert browser.complaints() == []
        return text

    return show


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path.name


def texts(browser, selector):
    return browser.value(f"[...document.querySelectorAll('{selector}')].map(element => element.textContent)")


def test_the_browser_would_notice_a_request_or_an_error(browser, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="absent.png"><script>undefined()</script>')
    browser.open(tmp_path / "bad.html")
    assert (tmp_path / "absent.png").as_uri() in browser.requests()
    assert browser.complaints()


def test_shows_a_run(run, show, browser):
    run("publish_samples", 1, 100).check_returncode()
    show("run.jsonl")
    assert texts(browser, "h1") == ["MFU 21%: 46% of the step waits on rank 3, host n2"]
    assert set(texts(browser, "h3")) >= {"MFU", "Tokens per second", "Loss", "lr", "Time", "Modules", "Experts"}
    assert texts(browser, ".blamed td:first-child") == ["3 n2"]
    assert texts(browser, "[aria-label^=MFU] .event") == ["straggler at step 40, rank 3 on n2"]


def test_shows_a_resumed_job(run, show, browser):
    run("publish_samples", 1, 100).check_returncode()
    run("publish_samples", 81, 180).check_returncode()
    assert "20 steps done twice: 10.0 s lost" in show("run.jsonl")
    assert len(texts(browser, "[aria-label^=MFU] .series")) == 2


def test_one_slow_step_in_a_long_run_is_drawn_and_can_be_read(show, browser, tmp_path):
    steps = [{"type": "step", "step": n, "seconds": 1, "mfu": 0.01 if n == 12_345 else 0.5} for n in range(1, 20_001)]
    show(write(tmp_path / "long.jsonl", steps))
    band = browser.value("document.querySelector('.series polygon').getBoundingClientRect().toJSON()")
    plot = browser.value(
        "[...document.querySelectorAll('[aria-label^=MFU] .grid')].map(e => e.getBoundingClientRect().y)"
    )
    assert band["height"] / (max(plot) - min(plot)) == pytest.approx(0.49 / 0.5, abs=0.01)

    for offset in (-1, 0, 1):
        x = band["x"] + band["width"] * 12_345 / 20_000 + offset
        browser.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=band["y"] + 20)
        if "(1% to 50%)" in texts(browser, "#tip")[0]:
            break
    assert texts(browser, "#tip") == ["steps 12,289 to 12,352: 49.2% (1% to 50%)"]
    assert browser.complaints() == []


def test_names_from_the_job_stay_text(show, browser, tmp_path):
    name = "\"'><img src=x></title></script><u>&amp;{}"
    rank = {"host": name, "steps": 1, "seconds": 1, "waiting": 0.5}
    time = {"compute": 1, "phases": {name: 1}}
    records = [
        {"type": "run", "ranks": 2, "device": name, "layout": {name: 2}, "versions": {name: name}},
        {"type": "check", "name": name, "status": "warn", "message": name},
        {"type": "step", "step": 1, "seconds": 1, "metrics": {name: 1}},
        {"type": "event", "kind": name, "step": 1, "host": name, "message": name},
        {"type": "summary", "steps": 1, "time": time, "wall_seconds": 1, "pauses": {name: {}}, "notes": [name]}
        | {"modules": [{"name": name}], "experts": [{"name": name, "tokens": 1}], "by_rank": [rank, rank]},
    ]
    log = write(tmp_path / '"><u>.jsonl', records)
    for logs in ([log], [log, log]):
        assert show(*logs).count(name) >= 15
        assert browser.value("document.querySelectorAll('img, u').length") == 0


@pytest.mark.parametrize("values", [[], [0], [0, 0], [-3, -3], [1e-320, 2e-320], [-1e308, 1e308], [1, 1e30], [None]])
def test_draws_any_figures(show, browser, tmp_path, values):
    steps = [{"type": "step", "step": n, "seconds": v, "loss": v, "mfu": v} for n, v in enumerate(values, 1)]
    show(write(tmp_path / "odd.jsonl", [{"type": "run"}, *steps]))
    assert ("Loss" in texts(browser, "h3")) == any(value is not None for value in values)
