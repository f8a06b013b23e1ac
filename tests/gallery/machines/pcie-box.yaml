source: the on-board X722 ports of prometheus/node_exporter issues 966 and 2769, beside PCIe cards
gpu: {generation: hopper, model: NVIDIA H100 PCIe, nvlinks: 12, bridged: true}
cards:
  rail: {}
  on_board: {id: "8086:37d1", layer: Ethernet, gigabits: [1, 0, 0, 0], link: 3x8}
tree:
  - on_board 09 irdma0 irdma1 irdma2 irdma3
  - {switch: [gpu 17, gpu 18, rail 19 mlx5_0]}
  - {switch: [gpu 97, gpu 98, rail 99 mlx5_1]}
# NCCL gives every transfer the two channels that GPUs without a bridge between them get.
speeds: {host_copy: 55, rail: 26, channels: 2}
nameplates: {host_copy: 63, rail: 50}
