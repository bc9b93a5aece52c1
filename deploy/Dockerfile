# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/akash-ext:0.2.0 .
# Not Alpine: the NVIDIA runtime mounts libraries that need glibc.
ARG BASE=python:3.11-slim
FROM $BASE AS build
COPY . /source
# The venv has no pip: the base image's pip installs into it, here and in a derived image.
RUN python3 -m venv --without-pip /opt/akash-ext \
    && python3 -m pip --python /opt/akash-ext/bin/python install --no-cache-dir "/source[notify,nvml]"
# We use the Kubernetes client only to load credentials. Its asyncio variant is a third of its size.
RUN cd /opt/akash-ext/lib/python*/site-packages/kubernetes \
    && rm -rf aio client/api/__pycache__ client/models/__pycache__

FROM $BASE
COPY --from=build /opt/akash-ext /opt/akash-ext
ENV PATH=/opt/akash-ext/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["akash-ext"]
CMD ["run"]
