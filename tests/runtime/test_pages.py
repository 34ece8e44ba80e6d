"""The QC page and the cohort's page, in a real browser."""

import base64
import io
import os
import shutil

import numpy as np
import pytest
from grids import world
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from runtime_helpers import hsg_run, nifti, save

ODD_NAME = "=<img src=x id=markup> & 'é\" #?"


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("HSG_TEST_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "install chromium, or set HSG_TEST_BROWSER to a Chrome executable"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """An offline tab, which must ask for nothing but the pages themselves, and log no complaint."""
    page = browser.new_page(offline=True)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
    yield page
    page.close()
    assert complaints == []


def picture(figure):
    source = figure.locator("img").first.get_attribute("src")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))), float)


def test_the_verdict_comes_first_and_every_picture_shows(page, result_folder):
    page.goto((result_folder / "qc.html").as_uri())
    assert page.inner_text("body").startswith("Passed")
    expect(page.locator("figure")).to_have_count(15)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.querySelector('#grid path').getTotalLength()") > 10_000
    for plane in range(3):
        before, after, fixed = (
            picture(page.locator(f"#{row} figure").nth(plane)) for row in ("before", "after", "fixed")
        )
        assert np.abs(after - fixed).mean() < 0.6 * np.abs(before - fixed).mean()

    edges = page.locator("#after .edges").first
    expect(edges).to_be_visible()
    page.get_by_label("Edges of the fixed image").uncheck()
    expect(edges).to_be_hidden()
    page.get_by_label("Flicker").check()
    expect(page.locator("#after .flicker").first).to_be_visible()


@pytest.mark.parametrize("order", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]])
def test_the_letters_name_the_patients_sides_in_any_storage_order(tmp_path, page, registrar, example, order):
    data, affine = example.fixed
    x, y, z = np.moveaxis(world(data.shape, affine), -1, 0)
    brighter_to_the_left_front_and_top = (data > 0) * (400 - x + y + z)
    image = nifti(brighter_to_the_left_front_and_top, affine).as_reoriented(np.array(order))
    registrar.register(image, image, affine_only=True).save(tmp_path / "out", qc=True)
    page.goto((tmp_path / "out" / "qc.html").as_uri())
    for figure in page.locator("#fixed figure, #after figure").all():
        pixels = picture(figure)
        letters = {mark.inner_text(): mark.bounding_box() for mark in figure.locator("b").all()}
        for bright, dark in (pair for pair in ("LR", "AP", "SI") if pair[0] in letters):
            toward = np.sign([round((letters[bright][axis] - letters[dark][axis]) / 100) for axis in "yx"]).astype(int)
            assert pixels[tuple(160 + 50 * toward)] > pixels[tuple(160 - 50 * toward)] + 10


def test_the_cohorts_page_lists_the_worst_first_and_names_stay_text(tmp_path, page, small_model, scans, example):
    shutil.copy(scans.moving, tmp_path / f"{ODD_NAME}.nii.gz")
    save(tmp_path / "noise.nii", np.random.default_rng(0).random(example.fixed[0].shape), example.fixed[1])
    movings = [scans.fixed, f"{ODD_NAME}.nii.gz", "noise.nii", f"{ODD_NAME} gone.nii"]
    (tmp_path / "pairs.csv").write_text("moving;fixed\n" + "".join(f"{name};{scans.fixed}\n" for name in movings))
    assert hsg_run(small_model, "--pairs", tmp_path / "pairs.csv", "-o", tmp_path / "out", "--qc").exit_code == 3

    page.goto((tmp_path / "out" / "summary.html").as_uri())
    assert page.inner_text("h1") == "2 passed, 1 failed, 1 not registered"
    assert page.locator("tbody td:first-child").all_inner_texts() == ["5", "4", "3", "2"]
    assert f"{ODD_NAME} gone.nii: no such file" in page.inner_text("tbody")
    expect(page.locator("#markup")).to_have_count(0)
    page.get_by_role("link", name=f"{ODD_NAME}_to_fixed").click()
    expect(page.locator("header")).to_contain_text(f"{ODD_NAME}.nii.gz")
    expect(page.locator("#markup")).to_have_count(0)
    assert f"'{ODD_NAME[:20]}" in (tmp_path / "out" / "summary.csv").read_text()
