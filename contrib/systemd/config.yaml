# /etc/nccl-exporter/config.yaml for the systemd unit. docs/configuration.md has every key.
backend: nccl
state_dir: /var/lib/nccl-exporter
busy:
  # The node is busy while this directory holds anything. The Slurm prolog adds a file per job.
  file: /run/nccl-exporter/jobs

# To measure between nodes, list them all and give each the same secret.
# peers:
#   static: ["gpu-[001-128]"]
#   token_file: /etc/nccl-exporter/token
