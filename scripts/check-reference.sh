#!/usr/bin/env bash
# Judges the replay example on a set of reference cases, in every configuration of one kind.
#
# usage: check-reference.sh SET REPLAY cpu|cuda threads [PATH...]
#        check-reference.sh SET REPLAY cpu|cuda mpi PATH...
#
# SET holds the cases and their check.py. A PATH is direct, device-mpi, staged, or mixed for two ranks
# to a pretended node. JOBS says how many configurations run at once, and SKIP is a pattern of cases
# to leave out.
set -euo pipefail

set_dir=$1 replay=$2 device=$3 world=$4
shift 4
(($# > 0)) || set -- direct staged
skip="^(?!ghosts/eighth-${SKIP:+|$SKIP})"

failures=$(mktemp)
trap 'rm -f "$failures"' EXIT

judge() { # CASES PRECISION COMMAND...
    local result
    result=$(python3 "$set_dir/check.py" --only "$skip$1" --precision "$2" -- "${@:3}" 2>&1) || echo >>"$failures"
    printf '%s\n' "$1 $2 ${*:3}" "$result"
}

start() {
    while (($(jobs -rp | wc -l) >= ${JOBS:-2})); do sleep 0.1; done
    judge "$@" &
}

for path in "$@"; do
    command=("$replay" --device "$device" --transfer "${path/mixed/auto}")
    [[ $world == threads ]] || command=("${MPIRUN:-mpirun}" -n '{ranks}' "${command[@]}" --mpi)
    [[ $path != mixed ]] || command=(env HALOCLINE_RANKS_PER_NODE=2 "${command[@]}")
    [[ ${SKIP:-} == files/* ]] || start files/ f64 "${command[@]}"
    for precision in f64 f32; do
        start '(ghosts|dynamics)/' $precision "${command[@]}"
        start '(ghosts|dynamics)/' $precision "${command[@]}" --routing by-dimension --overlap
        if [[ $world == threads ]]; then
            for ranks in 1 2 8; do
                start dynamics/ $precision "${command[@]}" --ranks $ranks
            done
            start dynamics/ $precision "${command[@]}" --overlap
        fi
    done
done
wait
[[ ! -s $failures ]]
