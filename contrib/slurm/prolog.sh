#!/bin/sh
# Slurm prolog: marks the node busy for this job, and waits for a running probe to end.
# Settings are in /etc/nccl-exporter/slurm.env.

# Slurm sets no search path.
PATH=${PATH:-/bin}:/usr/local/bin:/usr/bin:/bin
export PATH
# A status that no program below exits with.
DEGRADED=117

status() {
    # shellcheck disable=SC2086 # CURL_FLAGS holds several words.
    curl -fs --noproxy '*' --max-time 2 $CURL_FLAGS "${URL:-http://localhost:9746}/api/v1/status$1"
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

# Slurm drains a node whose prolog fails, so no error in this subshell may become our status.
(
    settings=${NCCL_EXPORTER_SLURM_ENV:-/etc/nccl-exporter/slurm.env}
    # shellcheck source=/dev/null
    if [ -r "$settings" ]; then . "$settings"; fi
    jobs=${JOBS_DIR:-/run/nccl-exporter/jobs}

    # The daemon, which is not root, has to list the directory.
    umask 022
    mkdir -p "$jobs" && touch "$jobs/${SLURM_JOB_ID:?}"

    deadline=$(($(date +%s) + 5))
    while :; do
        status=$(status) || exit 0
        printf %s "$status" | grep -Eq '"probing": ?true' || break
        [ "$(date +%s)" -lt "$deadline" ] || break
        sleep 0.05
    done

    if [ "$DRAIN" = both ] && printf %s "$status" | grep -Eq '"status": ?"degraded"'; then
        # Only a failed prolog keeps the job off the node. It drains it too, whatever the cap.
        (drain) || [ "$DRAIN_PERCENT" = 100 ] || exit 0
        rm -f "$jobs/$SLURM_JOB_ID"
        exit $DEGRADED
    fi
)
if [ $? -eq $DEGRADED ]; then
    echo "nccl-exporter: a confirmed finding names this node" >&2
    exit 1
fi
exit 0
