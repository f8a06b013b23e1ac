#!/bin/sh
# boot.sh SOURCE:TARGET...: in a new mount namespace, becomes the first process of a node.
set -eu

# The node's root is nobody on this machine and may not be able to reach the sources, so they are
# mounted first.
mount -t tmpfs run /run
mount -t tmpfs libexec /usr/libexec
mkdir -p /run/node
for pair; do
  mkdir -p "${pair#*:}"
  mount --bind "${pair%%:*}" "${pair#*:}"
done
cd /

# With SIGCHLD ignored, the kernel reaps the orphans.
exec unshare --user --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
  env --ignore-signal=CHLD sleep infinity
