"""What a cohort preserves, and what it verifies, when it runs again."""

import csv
import itertools
import json
import random
import shutil
from types import SimpleNamespace

import nibabel as nib
import pytest
from runtime_helpers import assert_refused, hsg_run, report, snapshot

from hsganet.runtime import job
from hsganet.runtime.backends import BUNDLED
from hsganet.runtime.checksums import compute_input_digest
from hsganet.runtime.cohort.summary_table import write_summary_table
from hsganet.runtime.cohort.table import Outcome, Row, read_pairs
from hsganet.runtime.qc.markup import remove_directories


def write_pairs(study, *moving_cells):
    (study / "pairs.csv").write_text("moving,fixed\n" + "".join(f"{cell},template.nii.gz\n" for cell in moving_cells))
    return study / "pairs.csv"


def read_rows(path, skipped_line_count=0):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()[skipped_line_count:]))


@pytest.fixture
def study(tmp_path, scans):
    directory = tmp_path / "Jane Doe 1970"
    for subject, scan in (("sub-01", scans.moving), ("sub-02", scans.fixed)):
        (directory / subject).mkdir(parents=True)
        shutil.copy(scan, directory / subject / "T1.nii.gz")
    shutil.copy(scans.fixed, directory / "template.nii.gz")
    write_pairs(directory, "sub-01/T1.nii.gz")
    return directory


@pytest.fixture
def run_cohort(small_model):
    def run(study, *options):
        return hsg_run(small_model, "--pairs", study / "pairs.csv", "-o", study / "out", "--affine-only", *options)

    return run


def test_a_grown_and_moved_study_keeps_its_directories_and_user_columns(study, run_cohort, tmp_path):
    assert run_cohort(study).exit_code == 0
    first_result = snapshot(study / "out" / "T1_to_template")
    header, row = (study / "out" / "summary.csv").read_text().splitlines()
    (study / "out" / "summary.csv").write_text(f"rater,{header},notes\nAB,{row},check the pons\n")
    study = study.rename(tmp_path / "moved")
    write_pairs(study, "sub-02/T1.nii.gz", "sub-01/T1.nii.gz")
    assert run_cohort(study).exit_code == 0
    assert [(row["name"], row["rater"], row["notes"]) for row in read_rows(study / "out" / "summary.csv")] == [
        ("sub-02_T1_to_template", "", ""),
        ("T1_to_template", "AB", "check the pons"),
    ]
    assert snapshot(study / "out" / "T1_to_template") == first_result


@pytest.mark.parametrize("seed", range(5))
def test_no_edit_of_the_table_renames_a_row_that_has_a_result(tmp_path, result_folder, seed):
    """The reports are as 0.4.0 wrote them, with no summary.csv, as after a killed run."""
    cells = ["/".join((*parts, "T1.nii")) for depth in range(3) for parts in itertools.product("ab", repeat=depth)]
    for cell in (*cells, "template.nii.gz"):
        (tmp_path / cell).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / cell).write_text(cell)
    generator, names = random.Random(seed), {}
    generator.shuffle(cells)
    for count in range(1, len(cells) + 1):
        for row in read_pairs(write_pairs(tmp_path, *generator.sample(cells[:count], count)), tmp_path / "out", {}):
            assert row.job and names.setdefault(row.moving, row.name) == row.name
            content = report(result_folder)
            content["request"] = {"sha256": {role: compute_input_digest(p) for role, p in row.job.inputs.items()}}
            for role, path in row.job.inputs.items():
                content[role]["path"] = str(path)
            row.job.output.mkdir(parents=True, exist_ok=True)
            (row.job.output / "report.json").write_text(json.dumps(content))
    assert len(set(names.values())) == len(cells) and names[cells[0]] == "T1_to_template"


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_user_data_in_a_summary_saved_by_a_spreadsheet_is_preserved(tmp_path, delimiter):
    def write(*names):
        outcomes = [Outcome(Row(line, name, f"{name}.nii", "f.nii", None), "pass") for line, name in enumerate(names)]
        write_summary_table(path, outcomes, [])

    path = tmp_path / "summary.csv"
    write("a", "=b", "c", "d")
    ratings = ["Rating", "good; 1,5", "two\nlines", "excluded", ""]
    rows = [
        [*row[:2], rating, *row[2:]]
        for row, rating in zip(csv.reader(path.read_text().splitlines()), ratings, strict=True)
    ]
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(
            [["Visit 1"], [title.upper() for title in rows[0]], *rows[:0:-1]]
        )
    for _ in range(2):
        write("e", "=b", "a")
        with path.open(encoding="utf-8-sig", newline="") as stream:
            title, *rows = csv.reader(stream)
        assert title == ["Visit 1"]
        assert [row[:3] for row in rows] == [
            ["LINE", "NAME", "RATING"],
            ["0", "e", ""],
            ["1", "'=b", "two\nlines"],
            ["2", "a", "good; 1,5"],
            ["", "c", "excluded"],
        ]


def test_a_footer_and_the_formulas_of_a_user_column_are_preserved(tmp_path):
    path, outcomes = tmp_path / "summary.csv", [Outcome(Row(2, "a", "a.nii", "f.nii", None), "pass")]
    write_summary_table(path, outcomes, [])
    header, row = path.read_text().splitlines()
    path.write_text(f"{header},status,doubled\n{row},+ve,=G2*2\nchecked by AB\n")
    write_summary_table(path, outcomes, [])
    first, footer = read_rows(path)
    assert (first["status"], first["doubled"], footer["line"]) == ("+ve", "=G2*2", "checked by AB")


def test_a_summary_that_cannot_be_preserved_is_refused_before_any_row_runs(study, run_cohort):
    (study / "out").mkdir()
    (study / "out" / "summary.csv").write_text("name,moving,fixed,verdict,similarity_after\na,b,c,pass,1,no title\n")
    before = snapshot(study)
    assert_refused(run_cohort(study), "summary.csv", "line 2 has more cells")
    assert snapshot(study) == before


def test_a_corrupt_result_is_not_accepted(study, run_cohort):
    assert run_cohort(study).exit_code == 0
    result = study / "out" / "T1_to_template"
    for name, corrupt in (
        ("composite_warp.nii.gz", lambda content: content[: len(content) // 2]),
        ("composite_warp.nii.gz", lambda content: content[:999] + bytes(64) + content[1063:]),
        ("affine_only.mat", lambda content: b""),
        ("report.json", lambda content: content.replace(b'"quality"', b'"qualify"')),
    ):
        original = (result / name).read_bytes()
        (result / name).write_bytes(corrupt(original))
        run = run_cohort(study)
        assert run.exit_code == 3 and name in run.stderr
        (result / name).write_bytes(original)
    (result / "composite_warp.nii.gz").write_bytes(b"")
    assert [run_cohort(study, "--force").exit_code, run_cohort(study).exit_code] == [0, 0]


def test_control_characters_in_a_row_fail_only_that_row(study, run_cohort):
    assert run_cohort(study).exit_code == 0
    write_pairs(study, "a\0.nii", "\x1b]0;title\x07.nii", "sub-02/T1.nii.gz")
    for _ in range(2):
        run = run_cohort(study, "--force")
        assert "1 passed, 2 not registered" in run.stdout and run.stderr.replace("\n", "").isprintable()


def test_the_lesion_mask_column_sets_the_job_field(tmp_path):
    (tmp_path / "pairs.csv").write_text("moving,fixed,Lesion mask\na.nii,f.nii,lesion.nii\nb.nii,f.nii,\n")
    rows = read_pairs(tmp_path / "pairs.csv", tmp_path / "out", {})
    assert [row.job.lesion_mask for row in rows] == [tmp_path / "lesion.nii", None]


def test_notes_are_shown_and_pages_are_private_and_have_no_directory_names(study, run_cohort, small_model):
    image = nib.load(study / "sub-01" / "T1.nii.gz")
    shifted = image.affine.copy()
    shifted[0, 3] += 30
    image.set_qform(shifted, 1, update_affine=False)  # The conflict with the sform adds a note that names the file.
    nib.save(image, study / "conflict.nii.gz")
    (study / "conflict.nii.gz").chmod(0o600)
    write_pairs(study, "conflict.nii.gz", "sub-03/missing.nii.gz", "")
    run = run_cohort(study, "--qc")
    [note] = report(study / "out" / "conflict_to_template")["notes"]
    assert f"conflict_to_template: pass; note: {note}" in run.stderr and "1 passed with notes" in run.stdout
    assert read_rows(study / "out" / "summary.csv")[0]["message"] == note
    for page in (study / "out" / "summary.html", study / "out" / "conflict_to_template" / "qc.html"):
        text = page.read_text()
        assert ">conflict.nii.gz: " in text
        assert not any(name in text for name in ("Jane Doe", "sub-03", str(small_model.parent), str(study.parent)))
    assert {path.stat().st_mode & 0o077 for path in (study / "out", *(study / "out").rglob("*"))} == {0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/data/Jane Doe/mask.nii: is blank", "mask.nii: is blank"),
        ("Jane Doe/T1.nii and /data/John Doe/T2.nii: too large", "T1.nii and T2.nii: too large"),
        ("OSError(2, '/data/Jane Doe/T2.nii')", "OSError(2, 'T2.nii')"),
        ("sform and/or qform, 1 mm/voxel, 3 / 4 / 5", "sform and/or qform, 1 mm/voxel, 3 / 4 / 5"),
    ],
)
def test_remove_directories(text, expected):
    assert remove_directories(text, ["Jane Doe/T1.nii"]) == expected


def test_the_bundled_model_is_the_same_request_in_every_backend(scans, tmp_path):
    def build_request(model_path):
        registrar = SimpleNamespace(backend=SimpleNamespace(path=model_path))
        return job._request(job.Job(scans.moving, scans.fixed, tmp_path), registrar)

    assert build_request(BUNDLED.with_suffix(".pt")) == build_request(BUNDLED) != build_request(scans.fixed)
