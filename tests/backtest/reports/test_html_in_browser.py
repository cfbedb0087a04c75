import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.backtest.reports.pages import HOSTILE, hostile_report

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip
        give_up("the HTML report was not tested in a browser: chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "report.html").write_text(hostile_report(folder), encoding="utf-8")
    return (folder / "report.html").as_uri()


def test_the_list_filters_and_explains_while_hostile_text_runs_and_loads_nothing(browser, address):
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(address)
    shown = page.locator(".fire:visible")
    expect(shown).to_have_count(5)

    page.get_by_role("combobox").select_option("reads")
    expect(shown).to_contain_text(["Read plain.txt"])
    expect(page.get_by_role("status")).to_have_text("1 of 5 shown")
    page.get_by_label("Search").fill("ACME/api plain")
    expect(shown).to_have_count(1)
    page.get_by_label("Search").fill("<script>")
    expect(shown).to_have_count(0)
    expect(page.get_by_text("No listed fire matches")).to_be_visible()

    page.locator("#rule-1").get_by_role("link", name="See its fires").click()
    expect(shown).to_have_count(4)
    page.get_by_label("Search").fill("<script>")
    expect(shown).to_have_count(1)
    expect(shown.locator(".why")).to_be_hidden()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(shown.get_by_text("count = 2")).to_be_visible()
    expect(shown.locator("tbody tr")).to_contain_text([HOSTILE[0], HOSTILE[0]])

    page.get_by_role("link", name="reads", exact=True).click()
    expect(page.locator("#rule-2 pre")).to_be_visible()
    assert page.evaluate("window.ran") is None
    assert (requests, complaints) == ([address], [])

    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran=1'}))"
    )
    assert page.evaluate("window.ran") is None, "the policy lets a foreign script run"


def test_it_reads_without_javascript_in_a_narrow_window_light_or_dark(browser, address):
    page = browser.new_page(java_script_enabled=False, viewport={"width": 360, "height": 700})
    page.goto(address)
    expect(page.get_by_label("Search")).to_be_hidden()
    page.locator(".fire summary").first.click()
    expect(page.get_by_text("count = 2").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
