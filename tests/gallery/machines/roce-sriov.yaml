source: the SR-IOV set-up of oracle-quickstart/oci-hpc-oke, with two ports on each card
gpu: {generation: hopper, slot: 4x16}
cards:
  rail: {layer: Ethernet, gigabits: 100, slot: 4x16, virtual_functions: 2}
  shared: {layer: Ethernet, gigabits: 25, board: MT_0000000547}
tree:
  - {uplink: 4x16, switch: [rail 0c mlx5_0 mlx5_1, gpu 0f]}
  - {uplink: 4x16, switch: [rail 28 mlx5_2 mlx5_3, gpu 2b]}
  - {uplink: 4x16, switch: [rail 44 mlx5_4 mlx5_5, gpu 47]}
  - {uplink: 4x16, switch: [rail 60 mlx5_6 mlx5_7, gpu 63]}
  - shared f1 mlx5_8
speeds: {host_copy: 26, rail: 23}
nameplates: {host_copy: 31.5, rail: 25}
