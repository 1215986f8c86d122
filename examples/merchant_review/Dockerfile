# This workspace's image: docker build --tag merchant-review:0.2.0 .
# BASE is built from Recibo's own Dockerfile. For a specialist that needs Agno or CrewAI, use an image with that extra.
ARG BASE=recibo:0.2.0
FROM ${BASE}

USER root
RUN find /workspace -mindepth 1 -delete
COPY . /workspace
# This directory is read-only in a pod, so the build compiles the bytecode. COPY preserves file modes, which may
# deny other users read access.
RUN python -m compileall -q /workspace && chmod -R a+rX /workspace
USER 10001:10001
