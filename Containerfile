# An image whose first run compiles nothing, on any CPU that has the instruction set below. See docs/first-runs.md.
FROM python:3.11-slim

ARG CPU=x86-64-v3
ARG FEATURES=
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES=$FEATURES KMRT_CACHE_DIR=/opt/kmrt-cache

COPY pyproject.toml constraints.txt README.md /src/
COPY kmrt /src/kmrt
COPY nodes /src/nodes
COPY tui /src/tui
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[all]" && rm -r /src
RUN kmrt warm && chmod -R a+rX "$KMRT_CACHE_DIR"

ENTRYPOINT ["kmrt"]
