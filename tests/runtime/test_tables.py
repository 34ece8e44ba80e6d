import csv

import pytest

from hsganet.runtime import InputError
from hsganet.runtime.tables import parse_number, read_table, table_path, write_table

EXPECTED = [
    {"moving": "a, 1.nii", "fixed": "é.nii", "moving_mask": ""},
    {"moving": "b.nii", "fixed": "c.nii", "moving_mask": "m"},
]


def read(tmp_path, content):
    path = tmp_path / "pairs.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, ["moving", "fixed"], ["moving_mask"])


@pytest.mark.parametrize(
    "content",
    [
        'moving,fixed,moving_mask\n"a, 1.nii",é.nii,\nb.nii,c.nii,m\n',
        '\ufeffmoving,fixed,moving_mask\r\n"a, 1.nii",é.nii\r\nb.nii,c.nii,m',
        "Moving;FIXED;Moving Mask\ra, 1.nii;é.nii;\rb.nii;c.nii;m\r",
        "moving\tfixed\tmoving-mask\na, 1.nii\té.nii\t\nb.nii\tc.nii\tm\n",
        "sep=;\nOur study, wave 2;;;\n;;;\nmoving;fixed;moving_mask;\n\na, 1.nii;é.nii;;\n;;;\nb.nii;c.nii;m;\n;;;\n",
        ',notes, moving_mask , fixed, moving\n0,"two\nlines",, é.nii , "a, 1.nii"\n1,,m,c.nii,b.nii\n',
        '"moving";"fixed";"moving_mask"\n"a, 1.nii";"é.nii";""\n"moving";"fixed";"moving_mask"\n"b.nii";"c.nii";"m"\n',
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header row names the columns moving, fixed"),
        ("a.nii,b.nii\n", "no header row"),
        ("moving,fixed\n", "no rows"),
        ("moving,fixed,MovingMask\na,b,c\n", "name it 'moving_mask'"),
        ("moving,fixed,Fixed\na,b,c\n", "2 columns named 'fixed'"),
        ("moving,fixed\na,b\na, 1.nii,b\n", "line 3 has more cells"),
        ("moving,fixed\na,b\n\n,b\n", "line 4 has nothing in the column 'moving'"),
        ('moving,fixed\na,b\n"c,d\ne,f\n', "isn't valid CSV after line 2"),
        ("moving,fixed\né,b\n".encode("cp1252"), "UTF-8"),
        ("moving,fixed\na,b\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"pairs\.csv: .*{cause}"):
        read(tmp_path, content)


def test_paths_start_at_the_table(tmp_path):
    assert table_path(tmp_path / "pairs.csv", "sub/a.nii") == tmp_path / "sub" / "a.nii"
    assert str(table_path(tmp_path / "pairs.csv", "/data/a.nii")) == "/data/a.nii"


def test_numbers():
    assert [parse_number(cell, "") for cell in ("-1,5", "+.5", "1,25E+1", "\N{MINUS SIGN}3")] == [-1.5, 0.5, 12.5, -3]
    for cell in ("", "nan", "1e999", "1_0", "1.234,5", "3 mm"):
        with pytest.raises(InputError, match=r"line 2: .* isn't a number"):
            parse_number(cell, "line 2")


def test_written_text_is_never_a_formula(tmp_path):
    write_table(tmp_path / "out.csv", ["=a", "b", "c", "d"], [["=1+1.nii", "@b", "-1.5", "-x"]])
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows == [["'=a", "b", "c", "d"], ["'=1+1.nii", "'@b", "-1.5", "'-x"]]
