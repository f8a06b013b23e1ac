#!/bin/sh
# Stands for nvidia-container-runtime: runc, which first gives the stand-in driver to a container
# that has NVIDIA_VISIBLE_DEVICES. driver.json has the mounts and variables.
set -eu

previous=
for word; do
  if [ "$previous" = --bundle ]; then
    # Each container gets a device file of its own, so that a test can take it from just one.
    install -m 666 /dev/null "$word/nvidiactl"
    jq --slurpfile driver /run/node/etc/driver.json --arg device "$word/nvidiactl" '
      if any(.process.env[]?; startswith("NVIDIA_VISIBLE_DEVICES=")) then
        .process.env += $driver[0].env
        | .mounts |= map(select(.destination | startswith("/sys") | not))
        | .mounts += $driver[0].mounts
        | .mounts += [{destination: "/dev/nvidiactl", source: $device, options: ["bind"]}]
      else . end' "$word/config.json" >"$word/config.new"
    mv "$word/config.new" "$word/config.json"
  fi
  previous=$word
done
exec runc "$@"
