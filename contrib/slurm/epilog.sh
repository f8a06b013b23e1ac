#!/bin/sh
# Slurm epilog: removes this job's busy mark and, if switched on, probes and drains the node.
# Settings are in /etc/nccl-exporter/slurm.env.

# Slurm sets no search path.
PATH=${PATH:-/bin}:/usr/local/bin:/usr/bin:/bin
export PATH
# A status that no program below exits with.
DEGRADED=117

status() {
    # shellcheck disable=SC2086 # CURL_FLAGS holds several words.
    curl -fsS --noproxy '*' --max-time 5 $CURL_FLAGS "${URL:-http://localhost:9746}/api/v1/status$1"
}

# Whether each of this node's partitions has room for the nodes that we have drained, and $1 more.
within_cap() {
    [ "${DRAIN_PERCENT:-10}" = 100 ] && return 0
    timeout 5 sinfo --all --noheader --Node --format='%N %R %E' |
        awk -v node="$SLURMD_NODENAME" -v percent="${DRAIN_PERCENT:-10}" -v more="$1" '
            { size[$2]++; drained[$2] += $3 == "nccl:" }
            $1 == node { own[$2] = found = 1 }
            END {
                for (each in own) {
                    wanted = drained[each] + more
                    if (wanted > 1 && 100 * wanted > percent * size[each]) exit 1
                }
                exit !found
            }'
}

# Gives Slurm the finding as the reason, unless somebody has drained the node already.
drain() {
    timeout 5 scontrol show node "${SLURMD_NODENAME:?}" | grep -q ' State=[^ ]*DRAIN' && return 0
    if within_cap 1; then
        reason=$(status '?format=text' | cut -c 1-500)
        timeout 5 scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="nccl: $reason" ||
            return
        # The nodes of a job get here together, and may all have seen the same room.
        within_cap 0 && return 0
        timeout 5 scontrol update NodeName="$SLURMD_NODENAME" State=UNDRAIN
    fi
    echo "nccl-exporter: not drained: that would pass DRAIN_PERCENT, or sinfo gives no answer" >&2
    return 1
}

# Slurm drains a node whose epilog fails, so no error in this subshell may become our status.
(
    settings=${NCCL_EXPORTER_SLURM_ENV:-/etc/nccl-exporter/slurm.env}
    # shellcheck source=/dev/null
    if [ -r "$settings" ]; then . "$settings"; fi
    jobs=${JOBS_DIR:-/run/nccl-exporter/jobs}

    rm -f "$jobs/${SLURM_JOB_ID:?}"

    # With no daemon, `check` would probe by itself, outside the budget.
    if [ "$CHECK" = yes ] && [ -z "$(ls -A "$jobs" 2>/dev/null)" ] && status >/dev/null; then
        # Its status is no reason to drain: a probe also fails when a worker is merely killed.
        # shellcheck disable=SC2086 # CHECK_FLAGS holds several words.
        timeout -k 5 "${CHECK_SECONDS:-120}" "${EXPORTER:-/opt/nccl-exporter/bin/nccl-exporter}" \
            check --url "${URL:-http://localhost:9746}" $CHECK_FLAGS
    fi

    if [ "$DRAIN" = epilog ] || [ "$DRAIN" = both ]; then
        status | grep -Eq '"status": ?"degraded"' || exit 0
        # Where scontrol fails, a failed epilog still drains the node, but no cap would count it.
        (drain) || [ "$DRAIN_PERCENT" != 100 ] || exit $DEGRADED
    fi
)
if [ $? -eq $DEGRADED ]; then
    echo "nccl-exporter: a confirmed finding names this node" >&2
    exit 1
fi
exit 0
