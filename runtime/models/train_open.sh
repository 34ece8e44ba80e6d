#!/usr/bin/env bash
# Trains the tissue network and an open `pyramid` from scratch, on openly licensed data only. Needs a GPU.
#   bash runtime/models/train_open.sh DATA [WORK [HSG-TRAIN OPTIONS]]
# DATA holds label_maps/ and synthsr/ (see docs/model-card.md). Run it again to resume.
set -euo pipefail
data=$(realpath "$1")
work=${2:-build/open}
mkdir -p "$work"

hsg-train "$data/label_maps" -o "$work/tissue" --preset tissue "${@:3}"

{
  echo image,labels
  for labels in "$data"/label_maps/*.nii.gz; do echo "$labels,"; done
  for image in "$data"/synthsr/*_T1.nii.gz; do echo "$image,${image%_T1.nii.gz}_labels.nii.gz"; done
} >"$work/subjects.csv"
hsg-train "$work/subjects.csv" -o "$work/pyramid" --steps 8000 --set synthesize=on --set learning_rate=2.5e-3 \
  --set ncc=0.8 --set smoothness=0.4 --set fine_dice=0.3 --set folding=8 --set recognition=0.2 --set consistency=0.01 "${@:3}"
