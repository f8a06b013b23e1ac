source: the defaults in QEMU's hw/pci-bridge/gen_pcie_root_port.c
bridges: {vendor: "0x1b36", link: 4x32}
gpu: {generation: ampere, model: NVIDIA A100 80GB PCIe, link: 4x16, slot: 3x16, nvlinks: 0}
cards:
  rail: {id: "15b3:101b", gigabits: 100, link: 4x16, slot: 4x8}
  virtio: {id: "1af4:1041", layer: Ethernet}
tree: [virtio 01, gpu 05, gpu 06, gpu 07, gpu 08, rail 09 mlx5_0, rail 0a mlx5_1, rail 0b mlx5_2]
speeds: {host_copy: 12.5, rail: 11}
