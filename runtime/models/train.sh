#!/usr/bin/env bash
# Trains the bundled model and replaces it. Run it again to resume.
#   bash runtime/models/train.sh DATA/miccai2012 [WORK]
set -euo pipefail
work=${2:-build/bundled}
here=$(dirname "$0")
unset from
data=("$1/subjects.csv" --structures "$1/structures28.csv" --device cpu)

# [from=CHECKPOINT] stage NUMBER "OPTIONS" NAME=VALUE...
stage() {
  local number=$1 options settings=()
  read -ra options <<<"$2"
  for setting in "${@:3}"; do settings+=(--set "$setting"); done
  [ "$number" = 0 ] || options+=(--init "${from:-$work/$((number - 1))/last.pt}" --set freeze_norm=1 --set augment=0.6)
  [ "$number" -gt 4 ] || options+=(--shape 160 192 224 --set fitted=off --set composed=off)
  hsg-train "${data[@]}" -o "$work/$number" --seed "$number" "${options[@]}" "${settings[@]}"
}

# blend OUTPUT FACTOR CHECKPOINT...: their mean weights, with the detail stage's steps FACTOR times as long.
# Training leaves that stage too little to do, since the earlier ones know its twenty subjects. Other subjects gain
# from longer steps. Past these factors the validation pairs gain no more, and fold more.
blend() {
  python - "$@" <<'PYTHON'
import dataclasses
import sys

from hsganet.training import checkpoint

factor, parts = float(sys.argv[2]), [checkpoint.load(path) for path in sys.argv[3:]]
for weights in zip(*(part.network.parameters() for part in parts), strict=True):
    weights[0].data = sum(weight.data for weight in weights) / len(parts)
for head in parts[0].network.detail.heads:
    head.weight.data *= factor
provenance = parts[0].provenance | {"detail_steps_lengthened_after_training": factor}
if parts[1:]:
    provenance.pop("validation", None)
    provenance["averaged_with"] = [part.provenance["run"] for part in parts[1:]]
checkpoint.save(sys.argv[1], dataclasses.replace(parts[0], provenance=provenance, progress={}))
PYTHON
}

# Match intensities, with every pair augmented; then weigh the labels more and let the field bend further.
stage 0 "--until 3000" recogniser=off detail=off symmetric=off
stage 1 "--steps 1800" recogniser=off detail=off symmetric=off learning_rate=1.5e-3 \
  ncc=0.6 smoothness=0.6 fine_dice=0.4 folding=3
# Add the other parts one at a time. Steps are cheaper without them.
stage 2 "--steps 4200 --until 1200" detail=off symmetric=off learning_rate=2e-3 \
  ncc=0.5 smoothness=0.5 fine_dice=0.5 folding=3
stage 3 "--steps 2200 --until 896" symmetric=off learning_rate=1.3e-3 \
  ncc=0.5 smoothness=0.4 fine_dice=0.5 folding=8 recognition=0.2
stage 4 "--steps 1300 --validate-every 260" learning_rate=9e-4 \
  ncc=0.5 smoothness=0.4 fine_dice=0.5 folding=12 recognition=0.2
# Move to the fitted grid, and then to the longer detail stage.
stage 5 "--steps 4000 --until 678" composed=off learning_rate=1.3e-3 \
  ncc=0.6 smoothness=0.4 fine_dice=0.5 folding=12
stage 6 "--steps 2400 --validate-every 400" learning_rate=1e-3 augment=0.55 \
  ncc=0.8 smoothness=0.25 fine_dice=0.6 folding=8 recognition=0.25
blend "$work/6.pt" 1.7 "$work/6/best.pt"

# Bring the two directions together, and then hold them more loosely. Runs from one start can go on a core each, and
# their mean is better than either.
shared=(augment=0.55 ncc=0.8 fine_dice=0.6 folding=8 recognition=0.25)
from=$work/6.pt stage 7 "--steps 2200 --until 558" "${shared[@]}" learning_rate=1e-3 smoothness=0.25 consistency=0.02
from=$work/6.pt stage 8 "--steps 2200 --until 555" "${shared[@]}" learning_rate=1e-3 smoothness=0.25 consistency=0.06
blend "$work/8.pt" 1 "$work"/{7,8}/last.pt
from=$work/8.pt stage 9 "--steps 1800" "${shared[@]}" learning_rate=9e-4 smoothness=0.2 consistency=0.006
from=$work/8.pt stage 10 "--steps 1800" "${shared[@]}" learning_rate=9e-4 smoothness=0.15 consistency=0.004 \
  ncc=1.2 fine_dice=1

blend "$here/pyramid.pt" 1.25 "$work"/{9,10}/last.pt "$work/6.pt"
hsg-export --ckpt "$here/pyramid.pt" -o "$here/pyramid.onnx"
