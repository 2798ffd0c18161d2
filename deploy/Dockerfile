# The image of the orchestrator pod and of every step. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/tokext:0.2.0 .
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /opt/venv
WORKDIR /src
COPY constraints.txt .
# On Linux this build of torch brings its own CUDA 13 libraries, so one image serves CPU and GPU pods.
RUN /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt torch
COPY . .
RUN /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[s3,kubeflow,fasttext]'

FROM ${BASE}
LABEL org.opencontainers.image.description="tokext. GPU nodes need NVIDIA driver 580 or later (CUDA 13)."
RUN useradd --uid 1000 --create-home tokext
COPY --from=build /opt/venv /opt/venv
# The image has no C compiler, which Triton needs: TORCH_DISABLE_NATIVE_JIT keeps torch to its precompiled kernels.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TORCH_DISABLE_NATIVE_JIT=1 \
    ZENML_ANALYTICS_OPT_IN=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1
# A number, since the kubelet can't tell that a name isn't root.
USER 1000:1000
WORKDIR /home/tokext
CMD ["tokext", "--help"]
