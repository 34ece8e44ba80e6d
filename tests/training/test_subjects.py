import nibabel as nib
import numpy as np
import pytest

from hsganet.runtime.errors import InputError
from hsganet.runtime.images import load_volume
from hsganet.training.evaluation.pairs import choose_pairs
from hsganet.training.structures import read_structures
from hsganet.training.subjects import read_subjects


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("OASIS_OAS1_{:04}_MR1/aligned_norm.nii.gz", "OASIS_OAS1_{:04}_MR1/aligned_seg35.nii.gz"),
        ("imagesTr/OASIS_{:04}_0000.nii.gz", "labelsTr/OASIS_{:04}_0000.nii.gz"),
    ],
)
def test_oasis_as_distributed_gets_the_papers_protocol(tmp_path, image, labels):
    for n in range(1, 415):
        touch(tmp_path / image.format(n))
    collection = read_subjects(tmp_path)
    assert collection.aligned
    assert [len(collection.split(name)) for name in ("train", "validation", "test")] == [255, 20, 139]
    assert collection.subjects[6].labels == tmp_path / labels.format(7)
    assert collection.structures.names[collection.structures.merged[14]] == "Left hippocampus"
    pairs = choose_pairs(collection, None, atlases=5)
    assert len({pair.name for pair in pairs}) == 5 * 134
    assert len({pair.fixed for pair in pairs} - {pair.moving for pair in pairs}) == 5


def test_lpba40_as_distributed_gives_the_papers_175_pairs(tmp_path):
    for n in range(1, 41):
        touch(tmp_path / f"delineation_space/S{n:02}/S{n:02}.delineation.skullstripped.hdr")
    collection = read_subjects(tmp_path, assume_orientation="LAS")
    first, voxels = collection.subjects[0], np.arange(8 * 9 * 10, dtype=np.int16).reshape(8, 9, 10)
    nib.save(nib.AnalyzeImage(voxels, np.eye(4)), first.image)
    assert np.array_equal(load_volume(first.open_image()).data, voxels)
    assert first.labels.name == "S01.delineation.structure.label.hdr"
    assert len(collection.structures.names) == 56
    assert len(choose_pairs(collection, None, atlases=5)) == 175


def test_the_named_oasis_sets_agree_with_the_miccai_merge(data):
    merged, freesurfer = read_structures(data / "miccai2012" / "structures28.csv"), read_structures("OASIS28")
    assert merged.names == freesurfer.names
    assert freesurfer.names.items() - read_structures("oasis-seg35").names.items() == {(24, "CSF")}


def test_tables_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "clean.csv").write_text("image,labels,split\na.nii,b.nii,train\nc.nii,,validation\n")
    saved = "\ufeffOur study;;\r\n\r\nSplit;Image;LABELS\r\nTrain;a.nii;b.nii\r\n;;\r\nVal; c.nii;\r\n"
    (tmp_path / "saved.csv").write_bytes(saved.encode())
    assert read_subjects(tmp_path / "saved.csv") == read_subjects(tmp_path / "clean.csv")


def test_structures_merge_labels_of_any_size_and_type(tmp_path):
    (tmp_path / "s.csv").write_text("label,merged\n614454277,5\n2,5\n41,\n")
    labels = np.array([0, 2, 3, 41, 614454277, 614454278], np.float64)
    assert read_structures(tmp_path / "s.csv").index(labels).tolist() == [0, 1, 0, 2, 1, 0]
    (tmp_path / "s.csv").write_text("label,merged\n2,5\n2,6\n")
    with pytest.raises(InputError, match="label 2"):
        read_structures(tmp_path / "s.csv")
