source: nvidia-smi topo in deepseek-ai/DeepEP issue 590, and prometheus/node_exporter issue 3434
gpu: {generation: blackwell, model: NVIDIA B300, link: 6x16}
cards:
  rail: {id: "15b3:1023", gigabits: 800, link: 6x16}
  nvlink: {gigabits: 100}
tree:
  - {uplink: 5x16, switch: [rail 17 mlx5_4, gpu 1a]}
  - {uplink: 5x16, switch: [rail 33 mlx5_5, gpu 36]}
  - {uplink: 5x16, switch: [rail 4f mlx5_6, gpu 52]}
  - {uplink: 5x16, switch: [rail 6b mlx5_7, gpu 6e]}
  - {uplink: 5x16, switch: [rail 87 mlx5_8, gpu 8a]}
  - {uplink: 5x16, switch: [rail a3 mlx5_9, gpu a6]}
  - {uplink: 5x16, switch: [rail bf mlx5_10, gpu c2]}
  - {uplink: 5x16, switch: [rail db mlx5_11, gpu de]}
  - nvlink 05 mlx5_0 mlx5_1 mlx5_2 mlx5_3
speeds: {host_copy: 57.7, rail: 94, channels: 8}
nameplates: {host_copy: 63, rail: 100}
