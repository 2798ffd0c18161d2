# The image of the orchestrator pod and of every step. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/tokext:0.1.0 .
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /opt/venv
WORKDIR /src
COPY constraints.txt .
# On Linux this build of torch brings its own CUDA libraries, so one image serves CPU and GPU pods.
RUN /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt torch
COPY . .
RUN /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[s3,kubeflow,fasttext]'

FROM ${BASE}
RUN useradd --uid 1000 --create-home tokext
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    ZENML_ANALYTICS_OPT_IN=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1
# A number, since the kubelet can't tell that a name isn't root.
USER 1000:1000
WORKDIR /home/tokext
CMD ["tokext", "--help"]
