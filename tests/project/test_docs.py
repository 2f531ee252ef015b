import re
import shlex
from pathlib import Path

import pytest
import typer

from helpers import OBSERVATION_TYPES, mark_slow
from steal_pile_agents.cli import app
from steal_pile_env import Layout, Rules

ROOT = Path(__file__).parents[2]
SLOW_PAGES = "jax.md", "suite.md", "training.md"
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def extract_code_blocks(page_name, language):
    text = PAGES[page_name].read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def format_field_table(layout):
    rows = ["| field | shape | at most | meaning |", "| --- | --- | --- | --- |"]
    for name, field in layout.fields.items():
        shape = ", ".join(f"{axis}s" for axis in field.axes)
        rows.append(f"| `{name}` | ({shape}) | {field.high(layout.rules)} | {field.description} |")
    return "\n".join(rows)


def format_anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


@pytest.mark.parametrize(
    "page_name",
    mark_slow(
        [name for name in PAGES if extract_code_blocks(name, "python")], SLOW_PAGES.__contains__
    ),
)
def test_python_examples_run_and_print_documented_output(page_name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(extract_code_blocks(page_name, "python")), {})
    output = capsys.readouterr().out
    if page_name == "rules.md":
        assert all(expected in output for expected in extract_code_blocks(page_name, "text"))


def test_documented_commands_use_existing_options():
    commands = typer.main.get_command(app).commands
    command_lines = [
        shlex.split(line, comments=True)
        for page_name in PAGES
        for block in extract_code_blocks(page_name, "sh")
        for line in block.splitlines()
        if line.startswith("steal-pile")
    ]
    assert len(command_lines) > 10
    for _, name, *arguments in command_lines:
        command = commands[name].commands[arguments[0]] if name == "suite" else commands[name]
        valid_flags = {flag for option in command.params for flag in option.opts}
        assert {argument for argument in arguments if argument.startswith("--")} <= valid_flags


def test_relative_links_resolve():
    for page in PAGES.values():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [format_anchor(heading) for heading in headings]


def test_documented_observation_tables_match_layout():
    text = PAGES["environment.md"].read_text("utf-8")
    table = format_field_table(Layout(Rules()))
    assert table in text, f"expected table:\n{table}"
    layouts = [Layout(Rules(), observation=name) for name in OBSERVATION_TYPES]
    for layout in Layout(Rules(), state=True), *layouts:
        table = format_field_table(layout)
        assert all(row in text for row in table.splitlines()), table


@pytest.mark.parametrize("observation_type", OBSERVATION_TYPES)
def test_documented_observation_sizes_match_layout(observation_type):
    layouts = [
        Layout(Rules(num_players), observation=observation_type) for num_players in (2, 3, 4)
    ]
    expected = " / ".join(str(layout.size) for layout in layouts)
    assert expected in PAGES["environment.md"].read_text("utf-8")
