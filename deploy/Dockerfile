# One image for Dagster's own processes, both code locations and every run. `deploy/up` lays out its context.
ARG BASE_IMAGE=python:3.11-slim
FROM $BASE_IMAGE
ENV PATH=/opt/venv/bin:$PATH DAGSTER_HOME=/opt/dagster REPRO_CACHE=/opt/cache UV_NO_CACHE=1

COPY requirements.txt /opt/install/
RUN python3 -m venv /opt/venv && pip install --quiet --no-cache-dir uv \
    && uv pip install --quiet --python /opt/venv --compile-bytecode -r /opt/install/requirements.txt
COPY *.whl /opt/install/
RUN uv pip install --quiet --python /opt/venv --compile-bytecode --no-deps /opt/install/*.whl

COPY dagster.yaml workspace.yaml /opt/dagster/
COPY project /project
WORKDIR /project
RUN repro bake --environments
