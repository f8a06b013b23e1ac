#!/bin/sh
# enter.sh NAME SHM_SIZE COMMAND...: in new mount and UTS namespaces, runs a command as a node.
set -eu

# Network interfaces and cgroups are real, so their parts of /sys are kept.
for part in class/net devices/virtual fs; do
  mkdir -p "$STANDIN_DIR/sys/$part"
  mount --rbind "/sys/$part" "$STANDIN_DIR/sys/$part"
done
mount --rbind "$STANDIN_DIR/sys" /sys
mount -t tmpfs -o "size=$2" shm /dev/shm
hostname "$1"
shift 2
exec "$@"
