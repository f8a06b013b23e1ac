source: presets/PowerEdge-XE9680/topology.yaml in NVIDIA/k8s-launch-kit
gpu: {generation: hopper, model: NVIDIA H200}
cards:
  rail: {id: "15b3:a2dc", board: MT_0000001069, layer: Ethernet}
  # The same chip as the rails, and on one GPU's switch.
  front: {id: "15b3:a2dc", board: MT_0000000884, layer: Ethernet, gigabits: 200}
tree:
  - {switch: [gpu 19, rail 1a rocep26s0f0]}
  - {switch: [gpu 3b, rail 3c rocep60s0f0]}
  - {switch: [gpu 4c, rail 4d rocep77s0f0]}
  - {switch: [gpu 5d, rail 5e rocep94s0f0]}
  - {switch: [gpu 9b, rail 9c rocep156s0f0, front 9d rocep157s0f0]}
  - {switch: [gpu bb, rail bc rocep188s0f0]}
  - {switch: [gpu cb, rail cc rocep204s0f0]}
  - {switch: [gpu db, rail dc rocep220s0f0]}
speeds: {host_copy: 55, rail: 45, channels: 4}
nameplates: {host_copy: 63, rail: 50}
