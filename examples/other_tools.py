"""Registers the pairs that hsg-eval lists with ANTs SyN and Elastix, and saves the fields for it to score.

hsg-eval subjects.csv --list-pairs pairs.csv
python examples/other_tools.py pairs.csv
hsg-eval subjects.csv --fields SyN=syn --fields Elastix=elastix
"""

import csv
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import ants
import itk


def syn(moving_path: str, fixed_path: str, scratch: str) -> str:
    moving, fixed = ants.image_read(moving_path), ants.image_read(fixed_path)
    transforms = ants.registration(fixed, moving, "SyN", outprefix=f"{scratch}/")["fwdtransforms"]
    return ants.apply_transforms(fixed, moving, transforms, compose=f"{scratch}/")  # one field, the affine included


def elastix(moving_path: str, fixed_path: str, scratch: str) -> str:
    moving, fixed = itk.imread(moving_path, itk.F), itk.imread(fixed_path, itk.F)
    stages = itk.ParameterObject.New()
    for name in ("affine", "bspline"):
        stages.AddParameterMap(stages.GetDefaultParameterMap(name, 3, 16.0))
    stages.SetParameter(0, "AutomaticTransformInitialization", "true")
    _, found = itk.elastix_registration_method(fixed, moving, parameter_object=stages)
    itk.imwrite(itk.transformix_deformation_field(moving, found, output_directory=scratch), f"{scratch}/field.nii.gz")
    return f"{scratch}/field.nii.gz"


if __name__ == "__main__":
    with open(sys.argv[1], newline="", encoding="utf-8") as table:
        pairs = list(csv.DictReader(table))
    for tool in (syn, elastix):
        Path(tool.__name__).mkdir(exist_ok=True)
        for pair in pairs:
            with TemporaryDirectory() as scratch:
                shutil.move(tool(pair["moving"], pair["fixed"], scratch), Path(tool.__name__, f"{pair['name']}.nii.gz"))
