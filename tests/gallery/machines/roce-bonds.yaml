source: the kernel's layout for mlx5 link aggregation, on an HGX H100
gpu: {generation: hopper}
cards:
  rail: {layer: Ethernet, gigabits: 200, bonded: true}
tree:
  - {switch: [rail 18 mlx5_bond_0, gpu 19]}
  - {switch: [rail 2a mlx5_bond_1, gpu 2b]}
  - {switch: [rail 3c mlx5_bond_2, gpu 3d]}
  - {switch: [rail 4e mlx5_bond_3, gpu 4f]}
  - {switch: [rail 60 mlx5_bond_4, gpu 61]}
  - {switch: [rail 72 mlx5_bond_5, gpu 73]}
  - {switch: [rail 84 mlx5_bond_6, gpu 85]}
  - {switch: [rail 96 mlx5_bond_7, gpu 97]}
speeds: {host_copy: 55, rail: 23}
nameplates: {host_copy: 63, rail: 25}
