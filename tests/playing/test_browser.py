"""The viewer's four uses, in Chromium."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from steal_pile_agents import Oracle, analyze_policy, from_text
from steal_pile_env import Record, Rules, parse_cards, parse_deck

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'&amp;"
RULES, FLAGS = Rules(num_ranks=4, hand_size=3), ("--ranks", "4", "--hand-size", "3")
# The table has 2C 3C 4C 4D. Seat 0 holds 2D 3D 5C, and seat 1 holds 2H 5D 5H.
DECK = parse_deck("2C 3C 4C 4D 2D 2H 3D 5D 5C 5H", 4)
RECORD = Record.of(RULES, DECK, parse_cards("2D 2H 5C 5D 3D 5H"), players=[MARKUP, "Bo"])


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "install Chromium, and add it to the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A phone's page, which must have no error, dialog, horizontal overflow or remote request."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, reduced_motion="reduce")
    errors, urls = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not errors and all(url.startswith(("file:", "http://127.0.0.1:")) for url in urls)
    page.close()


def list_cards(scope, seat):
    cards = scope.locator(f'[data-seat="{seat}"]').get_by_role("group", name="Hand")
    return [card.get_attribute("aria-label") for card in cards.locator("svg").all()]


def test_replay_steps_animates_and_changes_view(page, tmp_path):
    page.emulate_media(reduced_motion="no-preference")
    (path := tmp_path / "game.html").write_text(RECORD.to_html(), "utf-8")
    page.goto(path.as_uri())
    status = page.get_by_role("status")
    assert list_cards(page, 0) == ["2 of diamonds", "3 of diamonds", "5 of clubs"]
    assert list_cards(page, 1) == ["hidden card"] * 3
    page.get_by_role("button", name="Next move").click()
    expect(status).to_contain_text(f"{MARKUP} plays 2♦ and takes 2♣.")
    page.keyboard.press("ArrowRight")
    expect(page.locator('[data-seat="0"] .pile .taken')).to_be_visible()
    expect(status).to_contain_text("Bo plays 2♥ and steals 2 cards")
    expect(page.locator('[data-seat="1"]')).to_contain_text("Pile: 3")
    page.get_by_label("View").select_option("spectator")
    assert list_cards(page, 1) == ["5 of diamonds", "5 of hearts"]
    page.get_by_role("button", name="Autoplay").click(click_count=3)
    expect(status).to_contain_text("Move 7 of 12")
    expect(page.get_by_role("button", name="Autoplay")).to_have_attribute("aria-pressed", "false")
    page.get_by_role("button", name="Bo plays 5♦").click()
    page.keyboard.press("ArrowLeft")
    expect(status).to_contain_text("Move 4 of 12")


def test_review_shows_the_oracles_values_and_beliefs(cli, page, tmp_path):
    record = analyze_policy("random", RULES, games=60).mistakes[0].record
    record.save("game.json")
    output = cli("replay", "game.json", "--review", "--html", "game.html", "--seat", "seat:1")
    page.goto((tmp_path / "game.html").as_uri())
    expect(page.get_by_text("from the game's solution")).to_be_visible()
    expect(page.get_by_role("img", name="Graph")).to_be_visible()
    worst = page.get_by_role("navigation", name="Mistakes").get_by_role("button").first
    turn = int(re.search(r"\d+", worst.inner_text())[0]) - 1
    assert re.search(rf"─\n{turn + 1} ", output)
    worst.click()
    expect(page.locator('li[aria-current="true"]')).to_contain_text(
        record.view(0, turn + 1).story()
    )
    observation = record.game(turn).observe(observation="history")[0]
    result = Oracle(RULES).evaluate(observation[None])
    expect(page.get_by_role("row").nth(1)).to_contain_text(f"{np.nanmax(result.action_values):.1%}")
    belief = result.beliefs[0] @ (result.hands[:, 3] > 0)
    expect(page.get_by_role("img", name=f"5: {belief:.1%}")).to_be_visible()


def test_review_without_a_solution_names_sampling(cli, page, tmp_path):
    record = Record.of(Rules(3, 4, 2), DECK, parse_cards("2D 2H 3D"))
    record.save("game.json")
    cli("replay", "game.json", "--review", "--html", "game.html", "--samples", 30)
    page.goto((tmp_path / "game.html").as_uri())
    expect(page.get_by_text("30 games per move played out by counting")).to_be_visible()
    expect(page.get_by_text("holds each rank")).to_have_count(2)


def test_report_filters_decisions_and_shows_probabilities(cli, page, tmp_path):
    cli("analyze", "random", *FLAGS, "--games", 60, "--jobs", 1, "--out", ".")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.get_by_alt_text("Regret by move").evaluate("image => image.naturalWidth")
    decisions = page.locator(".decisions button")
    total_count = decisions.count()
    page.get_by_label("Deal", exact=False).first.select_option("deal 1")
    page.get_by_label("Position").select_option("steal available")
    texts = decisions.all_inner_texts()
    assert 0 < len(texts) < total_count and all("deal 1: steal available" in x for x in texts)
    decisions.last.click()
    expect(page.locator(".status")).to_contain_text(re.search(r"ove \d+", texts[-1])[0])
    table = page.locator(".review table")
    expect(table).to_contain_text("solution plays")
    rows = table.locator("td:last-child").all_inner_texts()
    assert rows == [f"{1 / len(rows):.1%}"] * len(rows)


def test_report_shows_a_language_models_reply_as_text(page, tmp_path):
    policy = from_text(lambda prompt: MARKUP, RULES)
    analyze_policy(policy, RULES, games=60, name=MARKUP).save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("pre").inner_text().endswith(f"played at random.]\n{MARKUP}")
    assert page.locator("h1").inner_text() == f"Analysis of {MARKUP}"


@pytest.mark.parametrize("is_trusted", [True, False])
def test_notebook_output_is_the_viewer_or_else_the_image(page, is_trusted):
    output = replace(RECORD, moves=RECORD.moves[:1])._repr_html_()
    output = output if is_trusted else output.replace("onload=", "removed=")
    page.set_content(f"<style>img {{ max-width: 100% }}</style>{output}{output}")
    if not is_trusted:
        assert page.locator("img").first.evaluate("image => image.naturalWidth") == 880
        return
    first, second = (page.frame_locator("iframe").nth(index) for index in range(2))
    first.get_by_role("button", name="First move").click()
    expect(first.get_by_role("status")).to_contain_text("Move 1 of")
    expect(second.get_by_role("status")).to_contain_text("Move 2 of")
    assert list_cards(second, 0) == ["hidden card"] * 2


@pytest.mark.parametrize("flags", [FLAGS, ("--ranks", "4", "--teams", "partners")], ids=str)
def test_whole_game_is_played_by_keyboard(page, tmp_path, flags):
    command = [Path(sys.executable).with_name("steal-pile"), "play", "greedy", "--web", *flags]
    command += ["--seat", "0"]
    with subprocess.Popen(
        [*command, "--name", MARKUP], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
            play_whole_game(page, tmp_path)
        finally:
            server.kill()


def play_whole_game(page, directory):
    card, review = page.locator("button.stack:focus"), page.get_by_role("button", name="Review")
    expect(card).to_be_visible()
    held_requests = []
    page.route("**/opponent", lambda route: held_requests.append(route), times=1)
    with page.expect_request("**/opponent"):
        page.keyboard.press("Enter")
    expect(page.get_by_text("thinking…")).to_be_visible()
    held_requests[0].continue_()
    expect(card).to_be_visible()
    status = page.get_by_role("status").inner_text()
    page.reload()
    expect(page.get_by_role("status")).to_have_text(status)
    page.get_by_role("button", name="Hint").press("Enter")
    expect(page.locator("button.stack").first).to_contain_text("%")
    expect(page.get_by_role("button", name="Hint")).to_be_focused()
    page.route("**/hint", lambda route: route.abort(), times=1)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.locator("button.stack").first.focus()
    while not review.count():
        page.keyboard.press("Enter")
        expect(card.or_(review.and_(page.locator(":focus")))).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_label("View")).to_be_visible()
    with page.expect_download() as download:
        expect(page.get_by_role("link", name="Download")).to_be_focused()
        page.keyboard.press("Enter")
    download.value.save_as(directory / "game.json")
    record = Record.load(directory / "game.json")
    assert record.players[0] == MARKUP and len(record.moves) == record.rules.num_moves
    page.get_by_role("button", name="New game").press("Enter")
    expect(page.get_by_text("your turn", exact=True)).to_be_visible()
