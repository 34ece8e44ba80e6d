"""What a researcher does around the paper: its variants, its ablations, other tools, and a network of their own."""

import csv
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner

from benchmarks import ablation
from hsganet.export.model import export
from hsganet.runtime.cli.build import main as hsg_build
from hsganet.training.cli.evaluate import main as hsg_eval
from hsganet.training.cli.train import main as hsg_train

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = ["--shape", "32", "32", "32", "--steps", "2"]
VARIANTS = sorted({variant for table in ablation.TABLES.values() for variant in table} - {"paper", "pyramid"})


def run(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def mean_dice(folder):
    with (folder / "pairs.csv").open() as table:
        rows = list(csv.DictReader(table))
    return {m: np.mean([float(r["dice"]) for r in rows if r["method"] == m]) for m in {r["method"] for r in rows}}


@pytest.mark.parametrize(
    "variant",
    [
        "voxelmorph sga=on",
        "paper multi_head=on linear=off ffn=off k=3",
        *(pytest.param(v, marks=pytest.mark.slow) for v in VARIANTS if v != "voxelmorph sga=on"),
    ],
)
def test_each_variant_trains_exports_and_builds(subjects, tmp_path, variant):
    preset, *settings = variant.split()
    run(hsg_train, subjects, "-o", tmp_path, *TINY, "--preset", preset, *(f"--set={text}" for text in settings))
    assert export(tmp_path / "best.pt", tmp_path / "model.onnx")[1].passed
    has_sga = "sga=off" not in settings and variant != "voxelmorph"
    assert any(node.op_type == "MaxRelative" for node in onnx.load(tmp_path / "model.onnx").graph.node) == has_sga
    run(hsg_build, tmp_path / "model.onnx", "-o", tmp_path / "engine.plan", "--rtx", "--sm", 89)
    assert (tmp_path / "engine.plan").stat().st_size > 100_000


def test_one_command_runs_the_papers_ablation_tables(subjects, tmp_path):
    printed = run(ablation.main, subjects, "-o", tmp_path, "--seeds", 1, "--atlases", 2, "--", *TINY)
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if line.startswith("|")]
    rows = {row[0]: row[1:] for row in cells}
    for table in ("table5", "table6", "table7", "figure8"):
        assert rows[table][0] == "Dice"
        assert all(0.5 < float(rows[variant][0]) < 1 for variant in ablation.TABLES[table])
    assert float(rows["paper sga=off"][3]) < float(rows["paper ffn=off"][3]) < float(rows["paper"][3])


def test_the_blocks_export_from_a_network_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["own_network.py", str(tmp_path / "own.onnx")])
    example = runpy.run_path(str(EXAMPLES / "own_network.py"), run_name="__main__")
    torch.manual_seed(0)
    network, images = example["OwnNetwork"]().eval(), torch.rand(2, 1, 1, 32, 48, 32)
    assert ("hsg", "MaxRelative") in {(n.domain, n.op_type) for n in onnx.load(tmp_path / "own.onnx").graph.node}
    session = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    (found,) = session.run(None, {"moving": images[0].numpy(), "fixed": images[1].numpy()})
    expected = network(*images).detach().numpy()
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.slow
def test_ants_and_elastix_get_their_rows(subjects, small_model, ants_python, tmp_path):
    run(hsg_eval, subjects, "--atlases", 2, "--list-pairs", tmp_path / "pairs.csv")
    subprocess.run([ants_python, EXAMPLES / "other_tools.py", "pairs.csv"], cwd=tmp_path, check=True)
    fields = [f"--fields={name}={tmp_path / name}" for name in ("syn", "elastix")]
    run(hsg_eval, small_model, subjects, "--atlases", 2, *fields, "-o", tmp_path / "out")
    dice = mean_dice(tmp_path / "out")
    print(dice)
    assert min(dice["syn"], dice["elastix"]) > dice["affine alone"]


@pytest.mark.slow
def test_paper_without_labels_beats_the_affine_on_real_scans(data, tmp_path):
    scans = [data / "miccai2012" / "subjects.csv", "--structures", data / "miccai2012" / "structures28.csv"]
    short = [f"--set={text}" for text in ("optimizer=muon", "learning_rate=3e-3", "anneal=on", "freeze_norm=0.3")]
    schedule = ["--steps", 200, "--until", 100, "--validate-every", 50]
    run(hsg_train, *scans, "-o", tmp_path, "--preset", "paper", "--shape", 80, 96, 112, *schedule, *short)
    description, parity = export(tmp_path / "best.pt", tmp_path / "model.onnx")
    assert parity.passed
    assert not description.provenance["run"]["used_labels"]
    run(hsg_eval, tmp_path / "model.onnx", *scans, "-o", tmp_path / "out")
    dice = mean_dice(tmp_path / "out")
    assert dice["paper"] >= dice["affine alone"] + 0.08
