# One image runs every service. A workspace's own image starts FROM it and replaces /workspace.

# Any image with Python 3.15 and its venv module.
ARG BASE=docker.io/library/python:3.15-slim

FROM ${BASE} AS build
# The URL of an optional package index mirror.
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX=${PIP_INDEX_URL}
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --quiet --no-cache-dir "uv<1" && python3 -m venv /opt/recibo
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/recibo UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source

# Comma-separated extras of pyproject.toml, such as "agno" or "crewai,anthropic".
ARG EXTRAS=""
COPY pyproject.toml requirements-image.txt ./
# The constraints have a range where an extra requires an older version, so only an image with that extra gets it.
# py-rattler would be a fifth of the image, and only installs the servers of `recibo dev`.
RUN uv pip install --quiet --requirements pyproject.toml ${EXTRAS:+--extra "$EXTRAS"} \
    --constraints requirements-image.txt \
    && uv pip uninstall --quiet py-rattler

# Recibo is installed in a separate directory, so that a code change does not invalidate the large dependency layer.
FROM build AS code
COPY . .
RUN uv pip install --quiet --no-deps --prefix /code .

FROM ${BASE}
# The official image ships no bytecode for the standard library, and a read-only root filesystem can't cache any.
RUN python3 -m compileall -q -x '/(tests?|site-packages|idlelib|tkinter|turtledemo)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && echo 'recibo:x:10001:10001::/tmp:/usr/sbin/nologin' >> /etc/passwd \
    && echo 'recibo:x:10001:' >> /etc/group
COPY --from=build /opt/recibo /opt/recibo
COPY --from=code /code /opt/recibo
# Some frameworks write to the home directory at import time, and /tmp is a pod's only writable directory.
ENV PATH=/opt/recibo/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 RECIBO_HOST=0.0.0.0
WORKDIR /workspace
COPY examples/merchant_review .
RUN python -m compileall -q .
USER 10001:10001
ENTRYPOINT ["recibo"]
