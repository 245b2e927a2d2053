# torch's wheel brings the CUDA libraries, so the host needs only an NVIDIA driver and the container toolkit.
FROM python:3.12-slim-bookworm

# torch.compile needs a C++ compiler at run time.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /opt/fsr/
COPY checkpoints /opt/fsr/checkpoints
COPY conf /opt/fsr/conf
COPY fsr /opt/fsr/fsr
RUN pip install --no-cache-dir /opt/fsr \
    && useradd --create-home --uid 1000 fsr \
    && install --directory --owner fsr /workspace

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /workspace
ENTRYPOINT ["fsr"]
CMD ["--help"]
