"""`streamgrid tools install`, from a channel of stand-in programs on disk."""

import io
import json
import os
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streamgrid as sg
from streamgrid import tools
from streamgrid.cli import main
from streamgrid.commands.synth.tools import YOSYS
from streamgrid.sim.rtl.verilator import find_verilator

BANNER = "#!/bin/sh\necho Verilator {}\n"


def write_channel(folder):
    """Every program is in the package of its name, but vvp, which is Icarus's."""
    (folder / "noarch").mkdir(parents=True)
    records = {}
    for name in tools.PROGRAMS.keys() - {"vvp"}:
        record = {"name": name, "version": "5.052", "build": "0", "build_number": 0}
        record |= {"subdir": "noarch", "noarch": "generic", "depends": []}
        programs = [f"bin/{each}" for each in [name, *["vvp"] * (name == "iverilog")]]
        files = dict.fromkeys(programs, BANNER.format("5.052"))
        files |= {"info/index.json": json.dumps(record), "info/files": "\n".join(programs)}
        records[archive := f"{name}-5.052-0.tar.bz2"] = record
        with tarfile.open(folder / "noarch" / archive, "w:bz2") as package:
            for path, text in files.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(text), 0o755
                package.addfile(member, io.BytesIO(text.encode()))
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": records}))


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    write_channel(tmp_path / "channel")
    monkeypatch.setattr(tools, "_CHANNEL", (tmp_path / "channel").as_uri())
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("STREAMGRID_CACHE", raising=False)


@pytest.fixture
def fetches(monkeypatch):
    calls, fetch = [], tools.fetch
    monkeypatch.setattr(tools, "fetch", lambda *given: (calls.append(given), fetch(*given)))
    return calls


def put_on_path(name, version):
    program = Path(os.environ["PATH"], name)
    program.write_text(BANNER.format(version))
    program.chmod(0o755)
    return str(program)


def test_a_missing_tool_names_the_command_that_then_supplies_it(tmp_path, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    for find in (find_verilator, YOSYS.find):
        with pytest.raises(sg.ToolError, match="`streamgrid tools install`"):
            find()
    assert main(["tools", "install"]) == 0
    # Builds may move to another cache, and the tools are still found.
    monkeypatch.setenv("STREAMGRID_CACHE", str(tmp_path / "builds"))
    for program in (find_verilator(), YOSYS.find(), tools.find("vvp")):
        assert Path(program).is_relative_to(tmp_path / "cache")
        assert subprocess.check_output([program]).startswith(b"Verilator")


@pytest.mark.parametrize(("version", "is_used"), [("5.006", False), ("5.040", True)])
def test_the_verilator_on_path_comes_first_unless_it_is_too_old(version, is_used):
    tools.install()
    assert (put_on_path("verilator", version) == find_verilator()) == is_used


@pytest.mark.parametrize(("version", "count"), [("5.006", 1), ("5.040", 0)])
def test_if_missing_fetches_only_when_path_will_not_do(fetches, version, count):
    for name in ("verilator", "yosys", "iverilog"):
        put_on_path(name, version)
    assert main(["tools", "install", "--if-missing"]) == 0
    assert len(fetches) == count


def test_installations_at_once_fetch_once(fetches):
    with ThreadPoolExecutor(3) as pool:
        folders = list(pool.map(lambda _: tools.install(), range(3)))
    assert len(fetches) == len(set(folders)) == 1


def test_an_interrupted_installation_is_not_used_and_is_finished_next_time(monkeypatch):
    def interrupted(*given, fetch=tools.fetch):
        fetch(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tools, "fetch", interrupted)
        assert main(["tools", "install"]) == 130
    assert tools.find("yosys") is None
    assert tools.install() / "yosys" == Path(tools.find("yosys"))


def test_a_damaged_installation_is_replaced():
    yosys = tools.install() / "yosys"
    yosys.resolve().write_bytes(b"\0")
    tools.install()
    assert subprocess.check_output([yosys]).startswith(b"Verilator")


@pytest.mark.parametrize("lost", ["repodata.json", "yosys-5.052-0.tar.bz2"])
def test_a_failed_download_exits_2_and_leaves_no_tool(tmp_path, capsys, lost):
    (tmp_path / "channel/noarch" / lost).unlink()
    assert main(["tools", "install"]) == 2
    assert "conda-forge did not give" in capsys.readouterr().err
    assert tools.find("verilator") is None


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STREAMGRID_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(sg.ToolError, match=r"cannot be written.*STREAMGRID_CACHE"):
        tools.install()
