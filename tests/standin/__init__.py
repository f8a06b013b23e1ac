"""A stand-in for NVIDIA's driver and InfiniBand NICs, under the real torch and NCCL."""
