# Builds for amd64 and for arm64.

# Any Debian or Ubuntu image whose apt has Python 3.11 or newer. ConnectX-8's Data Direct needs
# rdma-core 54 or newer, which Debian 12 and Ubuntu 24.04 lack.
ARG BASE_IMAGE=docker.io/library/debian:trixie-slim
# cuda or cpu
ARG VARIANT=cuda

FROM ${BASE_IMAGE} AS system
ARG VARIANT
USER root
# torch's wheels bring CUDA and NCCL, and the node brings the driver. NCCL loads the RDMA libraries
# at run time, and without them it falls back to TCP.
RUN case "$VARIANT" in \
      cuda) rdma="libibverbs1 ibverbs-providers librdmacm1" ;; \
      cpu) rdma="" ;; \
      *) echo "VARIANT is '$VARIANT'; use cuda or cpu" >&2; exit 2 ;; \
    esac \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates passwd python3 python3-venv tini $rdma \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && python3 -m venv /opt/nccl-exporter \
 && useradd --uid 65532 --user-group --no-log-init --shell /usr/sbin/nologin \
      --home-dir /var/lib/nccl-exporter nccl-exporter \
 && install -d -o 65532 -g 0 -m 0770 /var/lib/nccl-exporter
ENV PATH=/opt/nccl-exporter/bin:$PATH

# The package, the profiler plugin and their build tools. Only the results reach the image, as a
# small last layer, so a change to the code does not make every node pull torch again.
FROM system AS package
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends gcc libc6-dev
COPY pyproject.toml README.md LICENSE /source/
COPY exporter /source/exporter
RUN pip install --no-deps --root /staged /source \
 && cd /staged/opt/nccl-exporter/lib/python3*/site-packages \
 && python -m nccl_exporter install-plugin nccl_exporter/jobs/plugin \
 && python -c 'import tomllib; data = tomllib.load(open("/source/pyproject.toml", "rb")); \
      print(*data["project"]["dependencies"], sep="\n")' > /requirements.txt

FROM system AS torch
ARG VARIANT
# The version decides which CUDA and NCCL the image holds.
ARG TORCH_VERSION=2.13.0
# Where torch comes from. "auto" is PyPI for cuda and PyTorch's own index for cpu; empty leaves it
# to pip's settings.
ARG TORCH_INDEX_URL=auto
# Debian 12's pip rejects typing_extensions on PyTorch's indexes, for the spelling of its name.
RUN pip install --no-cache-dir "pip>=23.3" \
 && index="$TORCH_INDEX_URL" build="" \
 && if [ "$VARIANT" = cpu ]; then build=+cpu; fi \
 && if [ "$index" = auto ]; then index="${build:+https://download.pytorch.org/whl/cpu}"; fi \
 && pip install --no-cache-dir ${index:+--index-url "$index"} "torch==$TORCH_VERSION$build" \
 && cd /opt/nccl-exporter/lib/python3*/site-packages/torch \
 && rm -rf include test

FROM torch
COPY --from=package /requirements.txt /opt/nccl-exporter/
RUN pip install --no-cache-dir -r /opt/nccl-exporter/requirements.txt
COPY --from=package /staged/opt/nccl-exporter /opt/nccl-exporter
# $USER spares torch a look-up in /etc/passwd, which fails under an arbitrary UID.
ENV HOME=/var/lib/nccl-exporter \
    USER=nccl-exporter \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
LABEL org.opencontainers.image.title=nccl-exporter \
      org.opencontainers.image.description="Measures GPU links with real NCCL traffic" \
      org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
# All that is written to, so the root file system can be read-only.
VOLUME ["/var/lib/nccl-exporter", "/tmp"]
EXPOSE 9746 9747
# A killed session leaves orphans for PID 1 to reap. -s keeps that so in the host's PID namespace.
ENTRYPOINT ["/usr/bin/tini", "-s", "--", "nccl-exporter"]
