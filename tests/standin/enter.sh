#!/bin/sh
# enter.sh NAME SHM_SIZE COMMAND...: in new mount and UTS namespaces, runs a command as a node.
set -eu

# Network interfaces and cgroups are real, so their parts of /sys are kept. They must not show in
# the node's directory, which tests edit and remove. The working directory still leads to them
# once /sys is covered.
(
  cd /sys
  mount --bind "$STANDIN_DIR/sys" /sys
  for part in class/net devices/virtual fs; do
    mkdir -p "/sys/$part"
    mount --no-canonicalize --rbind "./$part" "/sys/$part"
  done
)
mount -t tmpfs -o "size=$2" shm /dev/shm
hostname "$1"
shift 2
# Beside what the caller preloads, such as a test's clock.
export LD_PRELOAD="${LD_PRELOAD:-} $LD_LIBRARY_PATH/libyield.so"
exec "$@"
