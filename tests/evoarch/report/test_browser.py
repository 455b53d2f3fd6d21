"""The page of one search in Chromium, opened as a file with the network switched off."""

import math
import shutil
from pathlib import Path

import polars as pl
import pytest

import evoarch
from evoarch.report.builder import build_report
from tests.conftest import unavailable

pytestmark = pytest.mark.slow

MARKUP = "</script><b>&amp;"
SPACE = {
    "rate": evoarch.Float(1e-5, 1e-1, log=True),
    "dropout": evoarch.Float(0, 1),
    MARKUP: ["<i>a</i>", "$x$"],
}
BROWSER_ARGUMENTS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def train_model(design, context):
    if context.id == 3:
        raise ValueError(MARKUP)
    if context.id <= 20:
        (context.folder / "model #1.txt").write_text(f"model of trial {context.id}")
    loss = 1e6 if context.id == 6 else abs(math.log10(design["rate"]) + 3) + design["dropout"]
    for step in (1, 2, 3):
        yield {"loss": loss + 1 / step, "latency": 1 - design["dropout"]}


@pytest.fixture(scope="module")
def browser(needs):
    needs("playwright")
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or unavailable("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=BROWSER_ARGUMENTS)


@pytest.fixture(scope="module", params=[20, 10_000])
def result(request, browser, tmp_path_factory):
    result = evoarch.search(
        train_model,
        SPACE,
        key="loss",
        direction="minimize",
        limits={"latency": 0.9},
        algorithm="random_search",
        budget={"evaluations": request.param},
        output=tmp_path_factory.mktemp("search") / "a #b %20",
        quiet=True,
    )
    build_report([result.folder])
    return result


@pytest.fixture
def page(browser, result):
    """The loaded page. The test fails if it raises an error or requests anything but a file."""
    context = browser.new_context(offline=True, viewport={"width": 1300, "height": 900})
    page, problems = context.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))
    page.goto((result.folder / "report/index.html").as_uri())
    page.wait_for_selector("body[data-ready]")
    yield page
    context.close()
    assert not problems


def read_trial_ids(page):
    return list(map(int, page.locator("#trial-table td:first-child").all_inner_texts()))


def click_heading(page, name):
    page.locator("#trial-table th").get_by_text(name, exact=True).click()


def test_table_sorts_filters_and_links_to_the_files(page, result):
    trials, best_id = result.trials, result.best_run["id"]
    assert f"Metrics of trial {best_id}" in page.inner_text(".evoarch-overview")
    assert "limit: at most 0.9" in page.inner_text(".evoarch-overview")
    assert read_trial_ids(page)[0] == best_id
    for descending in (False, True):
        click_heading(page, "rate")
        assert read_trial_ids(page) == list(trials.sort("rate", descending=descending)["id"][:20])
    click_heading(page, "trial")
    page.get_by_label("State").select_option("stopped")
    stopped_ids = list(trials.filter(state="stopped")["id"])
    if len(stopped_ids) > 20:
        page.get_by_role("button", name="Next").click()
        stopped_ids = stopped_ids[20:]
    assert read_trial_ids(page) == stopped_ids[:20] != []
    page.reload()
    page.wait_for_selector("#trial-table")
    assert read_trial_ids(page) == stopped_ids[:20]

    page.get_by_role("button", name="Clear filters").click()
    page.get_by_label("Filter").fill("valueerror")
    page.locator("#trial-table button.link").click()
    assert f"ValueError: {MARKUP}" in page.inner_text("dialog")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Clear filters").click()
    page.locator("#trial-table a").first.click()
    page.get_by_text("model #1.txt").click()
    assert page.inner_text("body") == "model of trial 1"


def test_plots_filter_the_table_and_keep_text_as_text(page, result):
    trials = result.trials.filter(pl.col("state") != "failed")
    assert page.locator("#parallel-coordinates .axis-title").nth(2).text_content() == MARKUP
    ticks = page.locator("#parallel-coordinates .tick").all_text_contents()
    assert {"<i>a</i>", "$x$", "0.001"} <= {tick.strip("\u200b") for tick in ticks}
    assert MARKUP in page.locator("#trial-table th").all_inner_texts()
    assert page.locator("body b, body i").count() == 0

    plot = page.locator("#scatter-plot")
    traces = plot.evaluate("plot => plot.data.map(x => [x.name, x.x, x.marker?.symbol])")
    markers = [trace for trace in traces if not trace[0].startswith("best")]
    assert sorted(x for _, xs, _ in markers for x in xs) == sorted(trials["evaluation"])
    assert [symbol[:11] for _, xs, symbol in markers if 6 in xs] == ["triangle-up"]

    axis = page.locator("#parallel-coordinates .axis-brush .background").nth(1)
    axis.scroll_into_view_if_needed()
    box = axis.bounding_box()
    x = box["x"] + box["width"] / 2
    page.mouse.move(x, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(x, box["y"] - 5, steps=2)
    page.mouse.up()
    count = int(page.get_by_text("trials are selected").inner_text().split()[0].replace(",", ""))
    dropout = result.trials["dropout"]
    fractions = (trials["dropout"] - dropout.min()) / (dropout.max() - dropout.min())
    assert 0 < (fractions > 0.52).sum() <= count <= (fractions > 0.48).sum()
    assert set(read_trial_ids(page)) <= set(trials.filter(fractions > 0.48)["id"])

    page.get_by_label("x axis").select_option(label="rate")
    page.wait_for_function("document.getElementById('scatter-plot').layout.xaxis.type == 'log'")


def test_page_is_one_file_and_is_readable_without_scripts(browser, result):
    shutil.copy(result.folder / "report/index.html", "copy.html")
    context = browser.new_context(offline=True, java_script_enabled=False)
    page = context.new_page()
    page.goto(Path("copy.html").absolute().as_uri())
    first_cell = page.locator('figure[data-interactive="trials"] td').first
    assert first_cell.inner_text() == str(result.best_run["id"])
    assert page.locator('figure[data-interactive="parallel_coordinates"] img').is_visible()
    context.close()
