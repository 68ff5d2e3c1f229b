"""The public names, which no change may drop or add unnoticed."""

import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
# Every other page is about `streamgrid` itself.
OWN_PAGES = {
    "declared.md": "streamgrid.declared",
    "extending.md": "streamgrid.extend",
    "geometry.md": "streamgrid.geometry",
    "host.md": "streamgrid.host",
    "splatting.md": "streamgrid.pipelines.splat",
    "training.md": "streamgrid.training",
}
PUBLIC = {
    "streamgrid": """
        Approximation Backend Baseline CheckError Design Graph GraphError InputError NetworkPipeline
        NotApplicable Pipeline Placed PointCloud Record Result Split Stream StreamGridError Target
        ToolError Value Vector atan2 build bundled_pipelines compare cos declared decode dense
        encode exp explore extend fixed float32_fits from_float32 gather geometry host info
        interpolate knn maximum minimum multiplier_and_shift parameter plan range_search read
        read_frames reciprocal rsqrt run sample sin sort source sqrt synth table training voxelize
        weight_image blend where write look_up reduce_by scan
        hand_over resident thin diff
    """,
    "streamgrid.host": """
        Arrays Frames Lazy Lidar Settings bounding_box draw_cloud draw_marked found_slots joined
        positive quick_backend slots_of split_of
        street_recording street_scan to_numpy whole window_of
    """,
    "streamgrid.declared": "global_op reduction source stencil",
    "streamgrid.extend": """
        Field Memory Operator Read Schedule Search Site StreamType Timing Tokens Verilog block
        hardware kernel paced Counted Holding
    """,
    "streamgrid.geometry": """
        NeighborList Neighbors NormalizedPointmap Registration VerletList VoxelMap Voxels chamfer
        estimate_normals farthest_point_sample icp knn neighbor_list neighbor_list_costs
        normalize_pointmap procrustes radius_search transform unproject voxelize
        as_point_cloud pair_forces
    """,
    "streamgrid.training": """
        Architecture FeaturePropagation Level Network PointNet2 SetAbstraction ball_query export
        farthest_point_sample group integer_forward knn load_data load_model normalized sort
        three_nn train convert
        class_scores part_scores predicted
    """,
    "streamgrid.pipelines.splat": """
        Camera Splat differentiable fine_tune orbit psnr read_cameras render
    """,
}


@pytest.mark.parametrize("module", PUBLIC)
def test_a_module_exports_exactly_these_names(module):
    assert sorted(import_module(module).__all__) == sorted(PUBLIC[module].split())


def code_on(page):
    """The Python examples and the inline code of a page."""
    found = re.findall(r"```python\n(.*?)```|```.*?```|`([^`]+)`", page.read_text("utf-8"), re.S)
    return [example or inline for example, inline in found]


def is_documented(module, name):
    """Whether the manual shows `name` as code that can only mean this module's.

    That is with the module before it, or on the module's own pages as a call or a class. The list
    of public names in architecture.md explains nothing, and does not count.
    """
    short = "sg|streamgrid" if module == "streamgrid" else module.rpartition(".")[2]
    qualified = rf"\b({short})\.{name}\b|from {module} import {name}\b"
    bare = rf"(?<![\w.]){name}(\.\w+)?\(" + (rf"|^{name}(\.\w+)?$" if name[0].isupper() else "")
    for page in PAGES:
        is_own = OWN_PAGES.get(page.name, "streamgrid") == module
        pattern = f"{qualified}|{bare}" if is_own else qualified
        if page.name != "architecture.md" and any(re.search(pattern, c) for c in code_on(page)):
            return True
    return False


@pytest.mark.parametrize("module", PUBLIC)
def test_every_name_has_a_docstring_of_its_own_and_is_in_the_manual(module):
    names = PUBLIC[module].split()
    for name in names:
        value = getattr(import_module(module), name)
        # A dataclass without a docstring gets its signature as one.
        assert not (value.__doc__ or f"{name}(").startswith(f"{name}("), name
    assert [name for name in names if not is_documented(module, name)] == []


@pytest.mark.parametrize("word", ["the", "window", "cycles", "chamfer", "Verilog", "Level"])
def test_a_common_word_or_another_modules_name_is_not_documentation(word):
    assert not is_documented("streamgrid", word)


def test_docs_examples_and_bundled_pipelines_import_only_public_names():
    imports = re.compile(
        r"^ *(?:from|import) (streamgrid[\w.]*)(?: import (\(.*?\)|[^\n]*))?", re.M | re.S
    )
    bundled = list(ROOT.glob("streamgrid/pipelines/**/*.py"))
    for path in [*PAGES, *ROOT.glob("examples/**/*.py"), *bundled]:
        for module, names in imports.findall(path.read_text("utf-8")):
            if path in bundled and module.startswith("streamgrid.pipelines"):
                continue
            assert module in PUBLIC, path
            imported = re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names))
            assert set(imported) <= set(PUBLIC[module].split()), path
