# One image for a KubeRay cluster's head and workers. PyTorch's wheels bring CUDA's libraries.
FROM python:3.11-slim

# g++ builds the CPU kernels. KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /opt/fewsweep/
COPY src /opt/fewsweep/src
COPY models /opt/fewsweep/models
COPY pipeline /opt/fewsweep/pipeline
COPY search_spaces /opt/fewsweep/search_spaces
RUN pip install --no-cache-dir --constraint /opt/fewsweep/constraints.txt \
    "/opt/fewsweep[cluster,pretrained]"

# GKE mounts the driver's libraries and nvidia-smi here, and leaves it to the image to find them.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
