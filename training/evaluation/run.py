"""One evaluation, from hsg-eval's options to its tables and files."""

from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path, writing
from hsganet.runtime.folder import check_writable
from hsganet.runtime.registrar import Registrar
from hsganet.runtime.tables import write_table
from hsganet.training.evaluation import report
from hsganet.training.evaluation.methods import Method, Model, SavedFields
from hsganet.training.evaluation.pairs import Pair
from hsganet.training.evaluation.scores import Scorer
from hsganet.training.structures import Structures

TABLES, PER_PAIR, PLOT = "tables.md", "pairs.csv", "structures.png"


def list_pairs(path: Path, pairs: list[Pair], force: bool) -> None:
    """The pairs as a table that `hsg-run --pairs`, or a script around another tool, can read."""
    _refuse_existing([path], force)
    with atomic_path(path) as temporary:
        rows = ((pair.name, pair.moving.image.absolute(), pair.fixed.image.absolute()) for pair in pairs)
        write_table(temporary, ["name", "moving", "fixed"], rows)


def _refuse_existing(paths: list[Path], force: bool) -> None:
    for path in paths:
        if path.exists() and not force:
            raise InputError(f"{path}: exists; use --force to replace it")


def choose_methods(registrar: Registrar | None, affine: bool, fields: Sequence[str], pairs: list[Pair]) -> list[Method]:
    """The model and, where there is one, its affine alone, then each folder of saved fields."""
    saved = [SavedFields.parse(text) for text in fields]
    for method in saved:
        for pair in pairs:
            method.path(pair)
    methods: list[Method] = []
    if registrar:
        methods.append(Model(registrar.backend.description.preset, registrar, affine))
        methods += [Model("affine alone", registrar, network=False)] if affine else []
    methods += saved
    if not methods or len({method.name for method in methods}) < len(methods):
        raise InputError("give at least one method, and each a name of its own")
    return methods


def evaluate(
    methods: list[Method],
    pairs: list[Pair],
    structures: Structures | None,
    hausdorff: bool = False,
    output: Path | None = None,
    force: bool = False,
) -> str:
    """Score each method on each pair, and return the tables. With `output`, also write the three files."""
    if output:
        check_writable(output)
        _refuse_existing([output / name for name in (TABLES, PER_PAIR, PLOT)], force)
    score = Scorer(pairs, structures, hausdorff)
    results: report.Results = {method.name: [] for method in methods}
    for pair in tqdm(pairs, "evaluating", unit="pair", disable=None):
        for method in methods:
            results[method.name].append(score(pair, *method.transform(pair)))
    costs = {method.name: method.costs() for method in methods}
    tables = f"{report.structure_table(results, score.structures)}\n\n{report.method_table(results, costs)}\n"
    if output:
        with writing(output):
            output.mkdir(parents=True, exist_ok=True)
        with atomic_path(output / TABLES) as temporary:
            temporary.write_text(tables, encoding="utf-8")
        for name, write in ((PER_PAIR, report.write_pairs), (PLOT, report.write_box_plot)):
            with atomic_path(output / name) as temporary:
                write(temporary, results, score.structures)
    return tables
