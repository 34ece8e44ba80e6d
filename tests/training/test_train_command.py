import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from hsganet.runtime.errors import InputError
from hsganet.training import checkpoint
from hsganet.training.cli.train import main
from hsganet.training.dataset import load_validation_pairs
from hsganet.training.subjects import Collection, Subject
from hsganet.training.validation import validate

SMALL = ["--shape", "32", "32", "48", "--threads", "1", "--device", "cpu"]
SCRIPTS = Path(sys.executable).parent


def train(*arguments):
    return CliRunner().invoke(main, [*SMALL, *map(str, arguments)], catch_exceptions=False)


def weights(path):
    return torch.load(path, weights_only=True)["weights"]


def test_two_steps_leave_a_checkpoint_and_a_log(subjects, tmp_path):
    assert train(subjects, "-o", tmp_path, "--steps", 2).exit_code == 0
    best = checkpoint.load(tmp_path / "best.pt")
    assert (best.preset, best.shape, best.provenance["step"]) == ("pyramid", (32, 32, 48), 2)
    assert best.provenance["run"]["used_labels"]
    assert 0.5 < best.provenance["validation"]["dice"] < 1
    assert b"s0.nii" not in (tmp_path / "best.pt").read_bytes()
    (log,) = (tmp_path / "logs").iterdir()
    assert all(tag in log.read_bytes() for tag in (b"loss/ncc", b"loss/dice", b"validation/dice"))


def test_the_consistency_loss_is_logged_and_moves_the_weights(subjects, tmp_path):
    for weight in (0, 1):
        options = ["--steps", 1, "--fine-tune", "--set", f"consistency={weight}"]
        assert train(subjects, "-o", tmp_path / str(weight), *options).exit_code == 0
        (log,) = (tmp_path / str(weight) / "logs").iterdir()
        assert (b"loss/consistency" in log.read_bytes()) == bool(weight)
    assert not torch.equal(*(weights(tmp_path / run / "last.pt")["stages.1.mix.weight"] for run in "01"))


def test_training_on_a_folder_without_labels_improves_the_match(subjects, tmp_path):
    for n in range(3):
        shutil.copy(subjects.parent / f"s{n}.nii.gz", tmp_path)
    collection = Collection([Subject(subjects.parent / f"s{n}.nii.gz", split="validation") for n in range(3)])
    pairs, scores = load_validation_pairs(collection, (32, 32, 48), fitted=True), []
    for steps in (1, 40):
        options = ["--steps", steps, "--set", "augment=0", "--set", "detail=off"]  # that part matches untrained
        assert train(tmp_path, "-o", tmp_path / f"run{steps}", *options).exit_code == 0
        network = checkpoint.load(tmp_path / f"run{steps}" / "best.pt").network
        scores.append(validate(network, pairs, torch.device("cpu")))
    assert "dice" not in scores[0]
    assert scores[1]["similarity"] > scores[0]["similarity"] + 0.02


def test_a_killed_run_resumes_to_the_same_weights(subjects, tmp_path):
    options = [subjects, "--steps", 12, "--validate-every", 2]
    assert train(*options, "-o", tmp_path / "whole").exit_code == 0
    folder = tmp_path / "killed"
    with subprocess.Popen([SCRIPTS / "hsg-train", *SMALL, *map(str, options), "-o", folder]) as process:
        while process.poll() is None and not (
            (folder / "last.pt").exists() and checkpoint.load(folder / "last.pt").progress["step"]
        ):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < checkpoint.load(folder / "last.pt").progress["step"] < 12
    assert train(*options, "-o", folder).exit_code == 0
    for name in ("last.pt", "best.pt"):
        torch.testing.assert_close(weights(folder / name), weights(tmp_path / "whole" / name), rtol=0, atol=0)


def test_two_processes_get_the_gradients_of_one_with_the_same_pairs(subjects, tmp_path):
    options = [subjects, "--steps", 1, "--batch", 2, "--fine-tune"]
    assert train(*options, "-o", tmp_path / "one").exit_code == 0
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [SCRIPTS / "torchrun", *launch, "--no-python", SCRIPTS / "hsg-train", *SMALL, *options]
    subprocess.run([*map(str, command), "-o", tmp_path / "two"], check=True, env={"GLOO_SOCKET_IFNAME": "lo"})
    # After one step, the optimisers' moments are the gradients.
    one, two = (checkpoint.load(tmp_path / name / "last.pt").progress["optimizers"] for name in ("one", "two"))
    assert one[0]["state"][0]["velocity"].abs().max() > 1e-4
    torch.testing.assert_close([o["state"] for o in two], [o["state"] for o in one], atol=1e-7, rtol=1e-4)


def test_fine_tuning_starts_from_the_bundled_weights(subjects, tmp_path):
    assert train(subjects, "-o", tmp_path, "--steps", 1, "--fine-tune", "--mixed-precision").exit_code == 0
    tuned, bundled = (
        dict(checkpoint.load(p).network.named_parameters()) for p in (tmp_path / "best.pt", checkpoint.BUNDLED)
    )
    torch.testing.assert_close(tuned, bundled, atol=1e-3, rtol=0)
    assert "started_from" in checkpoint.load(tmp_path / "best.pt").provenance


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_fine_tuning_that_began_on_an_earlier_bundled_model_resumes(subjects, tmp_path, release):
    earlier = Path(__file__).parents[1] / "released" / f"{release}.pt"
    assert train(subjects, "-o", tmp_path, "--steps", 1, "--init", earlier).exit_code == 0
    assert "resuming at step 1" in train(subjects, "-o", tmp_path, "--steps", 2, "--fine-tune").output


def test_another_run_never_overwrites_a_folder(subjects, tmp_path):
    assert train(subjects, "-o", tmp_path, "--steps", 1).exit_code == 0
    before = (tmp_path / "best.pt").read_bytes()
    changed = train(subjects, "-o", tmp_path, "--steps", 2, "--seed", 1)
    assert "starting point" in train(subjects, "-o", tmp_path, "--steps", 2, "--fine-tune").stderr
    (tmp_path / "last.pt").unlink()
    orphaned = train(subjects, "-o", tmp_path, "--steps", 2)
    assert (changed.exit_code, orphaned.exit_code) == (2, 2)
    assert "another seed" in changed.stderr
    assert (tmp_path / "best.pt").read_bytes() == before


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["s0.nii.gz,,train", "gone.nii.gz,,train"], [], "gone.nii.gz"),
        (["s0.nii.gz,,train", "s1.nii.gz,,validation"], [], "at least two"),
        (["s0.nii.gz,,train", "s0.nii.gz,,test"], [], "twice"),
        (["s0.nii.gz,,train", "s1.nii.gz,,trian"], [], "trian"),
        (["s0.nii.gz,s1_labels.nii.gz,train", "s1.nii.gz,,train"], [], "another grid"),
        (["s0.nii.gz,,train", "s1.nii.gz,,train"], ["--device", "cuda:7"], "cuda:7"),
        (["s0.nii.gz,,train", "s1.nii.gz,,train"], ["--shape", 32, 32, 40], "multiple of 16"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(subjects, tmp_path, rows, options, cause):
    shutil.copytree(subjects.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "subjects.csv").write_text("\n".join(["image,labels,split", *rows]))
    result = train(tmp_path / "subjects.csv", "-o", tmp_path / "run", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_run_of_the_second_release_resumes_on_its_own_grid(subjects, tmp_path):
    assert train(subjects, "-o", tmp_path, "--steps", 1, "--set", "composed=off", "--set", "fitted=off").exit_code == 0
    stored = torch.load(tmp_path / "last.pt", weights_only=True) | {"format_version": 2, "settings": {}}
    stored["provenance"]["run"]["settings"] = {}
    del stored["provenance"]["run"]["consistency"]
    torch.save(stored, tmp_path / "last.pt")
    without_shape = [*SMALL[4:], str(subjects), "-o", str(tmp_path), "--steps", "2"]
    assert "resuming at step 1" in CliRunner().invoke(main, without_shape).output
    resumed = checkpoint.load(tmp_path / "last.pt")
    assert (resumed.shape, resumed.network.fitted) == ((32, 32, 48), False)


def test_a_run_of_the_first_release_resumes_and_grows(subjects, tmp_path):
    plain = ["--set", "recogniser=off", "--set", "detail=off", "--set", "symmetric=off", "--set", "recognition=0"]
    plain += ["--set", "fitted=off"]
    assert train(subjects, "-o", tmp_path / "old", "--steps", 1, *plain).exit_code == 0
    stored = torch.load(tmp_path / "old" / "last.pt", weights_only=True) | {"format_version": 1, "settings": {}}
    stored["provenance"]["run"]["settings"] = {}
    del stored["provenance"]["run"]["recognition"]
    torch.save(stored, tmp_path / "old" / "last.pt")
    assert (
        train(subjects, "-o", tmp_path / "grown", "--steps", 1, "--init", tmp_path / "old" / "last.pt").exit_code == 0
    )
    grown = weights(tmp_path / "grown" / "best.pt")
    assert len(grown) > len(stored["weights"])
    torch.testing.assert_close(
        grown["stages.1.mix.weight"], stored["weights"]["stages.1.mix.weight"], atol=1e-3, rtol=0
    )
    assert "resuming at step 1" in train(subjects, "-o", tmp_path / "old", "--steps", 2).output
    shrunk = train(subjects, "-o", tmp_path / "shrunk", "--init", tmp_path / "grown" / "best.pt", *plain)
    assert "another network" in shrunk.stderr


def write_table(subjects, directory, names):
    shutil.copytree(subjects.parent, directory, dirs_exist_ok=True)
    scan = nib.load(directory / "s2.nii.gz")
    noise = np.random.default_rng(0).uniform(1, 100, scan.shape) * (scan.get_fdata() > 1)
    nib.save(nib.Nifti1Image(noise.astype(np.float32), scan.affine), directory / "noise.nii.gz")
    (directory / "subjects.csv").write_text("\n".join(["image", *(f"{name}.nii.gz" for name in names)]))
    return directory / "subjects.csv"


def test_a_scan_whose_alignment_fails_is_excluded_from_training(subjects, tmp_path):
    table = write_table(subjects, tmp_path, ["s0", "noise", "s1"])
    result = train(table, "-o", tmp_path / "with", "--steps", 1)
    assert result.exit_code == 0
    assert "excluded from training" in result.stderr and "noise.nii.gz" in result.stderr
    assert train(write_table(subjects, tmp_path, ["s0", "s1"]), "-o", tmp_path / "without", "--steps", 1).exit_code == 0
    torch.testing.assert_close(*(weights(tmp_path / run / "best.pt") for run in ("with", "without")), rtol=0, atol=0)


def test_a_first_scan_that_no_other_aligns_to_is_refused(subjects, tmp_path):
    result = train(write_table(subjects, tmp_path, ["noise", "s0", "s1"]), "-o", tmp_path / "run", "--steps", 1)
    assert result.exit_code == 2
    assert "fail to align to the first" in result.stderr and "noise.nii.gz" in result.stderr


def test_with_no_validation_split_the_best_weights_are_the_last(subjects, tmp_path):
    table = write_table(subjects, tmp_path, ["s0", "s1"])
    assert train(table, "-o", tmp_path / "run", "--steps", 2, "--validate-every", 1).exit_code == 0
    provenance = checkpoint.load(tmp_path / "run" / "best.pt").provenance
    assert provenance["step"] == 2 and "validation" not in provenance
    torch.testing.assert_close(*(weights(tmp_path / "run" / name) for name in ("best.pt", "last.pt")), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        ["--preset", "tissue", "--set", "micro_batch=1"],
        pytest.param(["--set", "synthesize=on"], marks=pytest.mark.slow),
    ],
)
def test_a_run_on_synthesized_images_resumes_to_the_same_weights(label_maps, tmp_path, options):
    options = [label_maps, *options, "--steps", 2]
    assert train(*options, "-o", tmp_path / "whole").exit_code == 0
    assert train(*options, "-o", tmp_path / "resumed", "--until", 1).exit_code == 0
    assert "resuming at step 1" in train(*options, "-o", tmp_path / "resumed").output
    torch.testing.assert_close(*(weights(tmp_path / run / "best.pt") for run in ("whole", "resumed")), rtol=0, atol=0)


def test_a_time_limit_shortens_the_schedule_and_a_tissue_network_cannot_register(label_maps, tmp_path):
    assert train(label_maps, "-o", tmp_path, "--preset", "tissue", "--time-limit", 1).exit_code == 0
    assert 1 <= checkpoint.load(tmp_path / "best.pt", allow_tissue=True).provenance["step"] < 100
    with pytest.raises(InputError, match="holds a tissue network"):
        checkpoint.load(tmp_path / "best.pt")


def test_a_diverged_run_stops_and_keeps_its_last_finite_weights(label_maps, tmp_path):
    result = train(label_maps, "-o", tmp_path, "--preset", "tissue", "--steps", 3, "--set", "learning_rate=1e38")
    assert result.exit_code == 2 and "diverged" in result.stderr
    assert all(weight.isfinite().all() for weight in weights(tmp_path / "last.pt").values())


@pytest.mark.slow
def test_the_tissue_network_learns_to_segment_held_out_label_maps(label_maps, tmp_path):
    rows = [f"{label_maps}/map{n}.nii.gz,{split}" for n, split in enumerate(("train", "train", "validation"))]
    (tmp_path / "maps.csv").write_text("\n".join(["image,split", *rows]))
    scores = []
    for steps in (1, 100):
        options = ["--preset", "tissue", "--steps", steps, "--set", "micro_batch=1", "--shape", 32, 32, 32]
        assert train(tmp_path / "maps.csv", "-o", tmp_path / str(steps), *options).exit_code == 0
        scores.append(checkpoint.load(tmp_path / str(steps) / "best.pt", allow_tissue=True).provenance["validation"])
    assert scores[1]["dice"] > scores[0]["dice"] + 0.1
