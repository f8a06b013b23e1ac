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

# Gives Slurm the finding as the reason, unless somebody has drained the node already.
drain() {
    timeout 5 scontrol show node "${SLURMD_NODENAME:?}" | grep -q ' State=[^ ]*DRAIN' && return 0
    reason=$(status '?format=text' | cut -c 1-500)
    timeout 5 scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="nccl: $reason"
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
        rm -f "$jobs/$SLURM_JOB_ID"
        # Only a failed prolog keeps the job off the node.
        (drain)
        exit $DEGRADED
    fi
)
if [ $? -eq $DEGRADED ]; then
    echo "nccl-exporter: a confirmed finding names this node" >&2
    exit 1
fi
exit 0
