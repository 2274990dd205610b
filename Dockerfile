# docker build --tag halay .                              For CPUs.
# docker build --tag halay --build-arg FLAVOUR=cuda .     For NVIDIA GPUs, with EFA.
ARG FLAVOUR=cpu

FROM ubuntu:24.04 AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
ARG FLAVOUR
COPY . /src
RUN --mount=type=cache,target=/root/.cache/halay \
    /src/deploy/image/install --$FLAVOUR /opt/halay

FROM base AS cpu

FROM base AS cuda
ARG EFA_URL=https://efa-installer.amazonaws.com/aws-efa-installer-1.47.0.tar.gz
ARG EFA_SHA256=
RUN --mount=target=/src \
    apt-get update \
    && DEBIAN_FRONTEND=noninteractive /src/deploy/image/install-efa "$EFA_URL" "$EFA_SHA256" \
    && test -e /opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so \
    && rm -rf /var/lib/apt/lists/*
# The container runtime supplies the driver, on some hosts under /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib:/usr/local/nvidia/lib64

FROM $FLAVOUR
COPY --from=build /opt/halay /opt/halay
ENV PATH=/opt/halay/bin:$PATH
# No entry point: SageMaker runs `train`, and Kubernetes the pod's command.
CMD ["halay", "--help"]
