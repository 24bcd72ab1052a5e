# From the repository's root: docker build --file cluster/Dockerfile --tag YOUR_REGISTRY/lmgnn .
# PyPI's torch brings its own CUDA libraries, so a host needs only NVIDIA's container toolkit and a driver
# for CUDA 13: version 580 or later.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, Ray's cluster launcher calls rsync, and torch.compile needs a compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/lmgnn
COPY pyproject.toml constraints.txt README.md ./
COPY configs configs
COPY jobs jobs
COPY lmgnn lmgnn
# Ray's autoscaler needs boto3 on AWS.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt . boto3

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
