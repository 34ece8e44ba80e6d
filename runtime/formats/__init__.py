"""Other tools' files. Each converts here, and only here, to and from RAS millimetres, fixed to moving."""

FORMATS = ("itk", "fsl", "freesurfer", "learn2reg")
