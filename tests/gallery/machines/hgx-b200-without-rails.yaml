source: prometheus/node_exporter issue 3434
gpu: {generation: blackwell, model: NVIDIA B200}
cards:
  # Only root can read the `vpd` that says that these manage the NVSwitches.
  nvlink: {gigabits: 100}
tree:
  - {switch: [gpu 1b]}
  - {switch: [gpu 37]}
  - {switch: [gpu 53]}
  - {switch: [gpu 6f]}
  - {switch: [gpu 8b]}
  - {switch: [gpu a7]}
  - {switch: [gpu c3]}
  - {switch: [gpu df]}
  - nvlink 05 mlx5_0 mlx5_1 mlx5_2 mlx5_3
speeds: {host_copy: 55}
nameplates: {host_copy: 63}
