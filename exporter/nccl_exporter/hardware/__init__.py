"""What this node has: GPUs, NICs, ports and PCIe links. It only reads."""
