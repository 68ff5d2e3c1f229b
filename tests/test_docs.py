"""The docs' Python runs, their command lines are real, and their links lead somewhere.

A page's Python blocks run as one script in an empty folder.
"""

import re
import shlex
from pathlib import Path

import pytest

import streamgrid as sg
from streamgrid.cli import parse
from streamgrid.cli.options import assignments, job_options
from streamgrid.commands.compare.baselines.study import baseline_named
from streamgrid.commands.synth.devices import device_named
from streamgrid.host.loading import BUNDLED, load
from streamgrid.sim.cost.technology import FIGURES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def python_blocks(text):
    return [code for language, code in FENCED.findall(text) if language in ("python", "py")]


def command_lines(text):
    """The words after `streamgrid`, wherever it starts a line, a comment or a code span."""
    fenced = "\n".join(code for _, code in FENCED.findall(text)).replace("\\\n", " ")
    lines = re.findall(r"(?:^ *|# |-m )streamgrid +([a-z-].*)", fenced, re.MULTILINE)
    lines += re.findall(r"`streamgrid\s+([^`]+)`", FENCED.sub("", text))
    return [shlex.split(line, comments=True) for line in lines]


def each_page(finds=lambda text: True):
    pages = [page for page in PAGES if finds(page.read_text("utf-8"))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page(python_blocks)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(python_blocks(page.read_text("utf-8")))
    exec(compile(script, page.name, "exec"), {"__name__": "__main__"})


def check_commands(text, capsys):
    written = {}
    for command, *words in command_lines(text):
        if not words or any(re.search(r"\[|\.\.\.|\||^PIPELINE$", word) for word in words):
            check_synopsis(command, words, capsys)
            continue
        has_output = command not in ("info", "tools", "diff")
        args = parse([command, *words, *["-o", "out"] * (has_output and "-o" not in words)])
        if has_output:
            written[args.output] = checked_pipeline(args, written)


def check_synopsis(command, words, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([command, "--help"])
    flags = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
    assert set(flags.findall(" ".join(words))) <= set(flags.findall(capsys.readouterr().out))


def checked_pipeline(args, written):
    """With its settings; None if it is a file of the reader's. `written` has earlier folders'."""
    name = getattr(args, "task", None) or args.pipeline
    if name in written:
        pipeline = written[name]
    elif name in BUNDLED or name.startswith("examples/"):
        pipeline = load(name if name in BUNDLED else ROOT / name).pipeline
    else:
        assert re.search(r"\.(py(:\w+)?|toml|npz)$", name), f"there is no pipeline {name}"
        pipeline = None
    if not hasattr(args, "task"):
        job_options(args)
        device_named(getattr(args, "device", None) or "ecp5")
    for design in filter(None, (getattr(args, "designs", None) or "").split(",")):
        baseline_named(design)
    if pipeline is None:
        return None
    axes = [*(getattr(args, "space", None) or ()), *(getattr(args, "sweep", None) or ())]
    assert {axis.partition("=")[0] for axis in axes} <= {
        *pipeline.settings(),
        "bandwidth",
        *FIGURES,
    }
    return pipeline.with_settings(assignments("--set", args.set))


@each_page(command_lines)
def test_command_lines_parse_and_name_real_pipelines_and_settings(page, capsys):
    check_commands(page.read_text("utf-8"), capsys)


@pytest.mark.parametrize(
    "text",
    [
        "`streamgrid simulate`",
        "`streamgrid info INPUT [--yaml]`",
        "`streamgrid run nearest -o out`",
        "`streamgrid run knn -o out --fast`",
        "`streamgrid plan knn --clock soon`",
        "`streamgrid compare knn --designs unsplit,ideal`",
        "`streamgrid explore knn --sweep radius=1,2`",
        "```\nstreamgrid plan knn -o a\nstreamgrid run a -o b \\\n  --set kay=3\n```",
    ],
)
def test_a_wrong_command_line_is_noticed(text, capsys):
    with pytest.raises((AssertionError, SystemExit, sg.InputError)):
        check_commands(text, capsys)


@each_page()
def test_links_lead_to_files_and_headings(page):
    prose = FENCED.sub("", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
