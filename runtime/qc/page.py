"""qc.html: the verdict, then the pictures that let a person judge it."""

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nibabel.affines import apply_affine

from hsganet import kernels
from hsganet.runtime.qc import pictures
from hsganet.runtime.qc.markup import document, remove_directories
from hsganet.runtime.qc.planes import PIXELS, Plane, foreground_box, middle, planes_through, sample
from hsganet.runtime.report import Report

if TYPE_CHECKING:
    from hsganet.runtime.registration import Registration

_GRID_STEP = 8
_ROWS = {
    "before": ("Before", "The moving image, only shifted to the fixed image's centre."),
    "after": ("After", "The warped image. The fixed image's edges should follow its anatomy."),
    "fixed": ("Fixed", "The fixed image."),
    "grid": ("Deformed grid", "Where a square grid on the fixed image goes, less the affine. Lines should not cross."),
    "jacobian": ("Jacobian", "Moving volume over fixed volume, less the affine's share. Folds are green."),
}
_STYLE = f"""
section > div {{ display: grid; grid-template-columns: repeat(3, 1fr); gap: 4px; }}
figure {{ position: relative; margin: 0; background: #000; aspect-ratio: 1; }}
figure > :is(img, svg) {{ position: absolute; inset: 0; width: 100%; height: 100%; }}
figure > b {{ position: absolute; color: #fff; text-shadow: 0 0 3px #000; }}
.left, .right {{ top: 47%; }} .top, .bottom {{ left: 49%; }}
.left {{ left: 4px; }} .right {{ right: 4px; }} .top {{ top: 0; }} .bottom {{ bottom: 0; }}
figcaption {{ position: absolute; left: 5px; bottom: 2px; font-size: .8rem; color: #aab0b8; }}
path {{ fill: none; stroke: #5eead4; stroke-width: .6; }}
input {{ margin-top: 1.2rem; }} label {{ margin-right: 1.5rem; }}
.flicker, #edges:not(:checked) ~ * .edges {{ visibility: hidden; }}
#flicker:checked ~ * .flicker {{ animation: flicker 1.4s step-end infinite; }}
@keyframes flicker {{ 50% {{ visibility: visible; }} }}
.scale {{ display: flex; justify-content: space-between; max-width: 24rem; border-top: 12px solid; border-image:
  linear-gradient(90deg, {", ".join(f"rgb({r} {g} {b})" for r, g, b in pictures.JACOBIAN_COLOURS)}) 1; }}
"""
_SWITCHES = (
    '<input type="checkbox" id="edges" checked><label for="edges">Edges of the fixed image</label>'
    '<input type="checkbox" id="flicker"><label for="flicker">Flicker against the fixed image</label>'
)
_SCALE = '<p class="scale"><span>half</span><span>same</span><span>twice</span></p>'


def qc_page(result: "Registration") -> bytes:
    moving, fixed = (side.analysed(result.threads) for side in (result.moving_subject, result.fixed_subject))
    centre, side = foreground_box(fixed)
    shift = foreground_box(moving)[0] - centre
    figures = [_figures(plane, result, moving, fixed, shift) for plane in planes_through(centre, side)]
    sections = "".join(
        f'<section id="{row}"><h2>{title}</h2><p class="hint">{hint}</p>'
        f"<div>{''.join(column[row] for column in figures)}</div></section>\n"
        for row, (title, hint) in _ROWS.items()
    )
    subjects = result.moving_subject, result.fixed_subject
    paths = [image.name for subject in subjects for image in (subject.image, subject.mask) if image]
    names = " to ".join(Path(subject.image.name).name for subject in subjects)
    body = f"{_verdict(result.report, names, paths)}\n{_SWITCHES}\n{sections}{_SCALE}{_measures(result.report)}"
    return document(f"{result.report['verdict']}: {names}", _STYLE, body)


def _verdict(report: Report, names: str, paths: list[str]) -> str:
    title = "Passed" if report["verdict"] == "pass" else "Failed: don't use this result as it is"
    causes = [
        f"<b>{escape(cause.replace('_', ' ').capitalize())}.</b> {escape(remove_directories(advice, paths))}"
        for cause, advice in zip(report["causes"], report["advice"], strict=True)
    ]
    notes = [escape(remove_directories(note, paths)) for note in report["notes"]]
    items = "".join(f"<li>{item}</li>" for item in (*causes, *notes))
    details = f"<ul>{items}</ul>" if items else ""
    return f'<header class="{report["verdict"]}"><h1>{title}</h1><p>{escape(names)}</p>{details}</header>'


def _measures(report: Report) -> str:
    rows = {
        name.replace("_", " "): "none" if value is None else f"{value:.4g}" for name, value in report["quality"].items()
    }
    rows |= {"model": Path(report["model"]["path"]).name, "backend": f"{report['backend']} on {report['device']}"}
    cells = "".join(f'<tr><th>{name}</th><td class="text">{escape(value)}</td></tr>' for name, value in rows.items())
    return f"<h2>Measures</h2><table>{cells}</table>"


def _figures(
    plane: Plane, result: "Registration", moving: kernels.Scan, fixed: kernels.Scan, shift: np.ndarray
) -> dict[str, str]:
    """One plane's figure for each row of the page."""
    slab = plane.cut(result.field)
    anatomy = sample(fixed, plane.shifted(np.zeros(3)))
    volume_ratio = middle(kernels.jacobian(slab, threads=1)) / np.linalg.det(result.affine)
    ground, outline = pictures.png_uri(pictures.grey(anatomy)), pictures.png_uri(pictures.edges(anatomy))
    overlays = f'<img class="flicker" alt="" src="{ground}"><img class="edges" alt="" src="{outline}">'
    layers = {
        "before": (pictures.png_uri(pictures.grey(sample(moving, plane.shifted(shift)))), overlays),
        "after": (pictures.png_uri(pictures.grey(sample(moving, slab))), overlays),
        "fixed": (ground, ""),
        "grid": (pictures.png_uri(pictures.grey(anatomy * 0.6)), _deformed_grid(plane, result)),
        "jacobian": (pictures.png_uri(pictures.jacobian_colours(volume_ratio, anatomy)), ""),
    }
    sides = zip(("left", "right", "top", "bottom"), plane.letters, strict=True)
    marks = "".join(f'<b class="{side}">{letter}</b>' for side, letter in sides)
    return {
        row: f'<figure><img alt="{_ROWS[row][0]}, {plane.name}" src="{picture}">{over}{marks}'
        f"<figcaption>{plane.name}</figcaption></figure>"
        for row, (picture, over) in layers.items()
    }


def _deformed_grid(plane: Plane, result: "Registration") -> str:
    along, across = np.arange(0, PIXELS + 1, 2), np.arange(0, PIXELS + 1, _GRID_STEP)[:, None]
    lines = np.concatenate([plane.world(along, across), plane.world(across, along)])
    moved = kernels.map_points(result.field, lines.reshape(-1, 3))
    pixels = apply_affine(np.linalg.inv(result.affine @ plane.affine), moved)[:, :2] + 0.5
    path = "".join("M" + " ".join(map(str, line)) for line in pixels.reshape(len(lines), -1).round(1).tolist())
    return f'<svg viewBox="0 0 {PIXELS} {PIXELS}"><path d="{path}"/></svg>'
