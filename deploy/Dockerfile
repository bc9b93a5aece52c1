# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/akash-ext:0.1.0 .
# Not Alpine: the NVIDIA runtime mounts libraries that need glibc.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/akash-ext \
    && /opt/akash-ext/bin/pip install --no-cache-dir "/source[notify,nvml]"

FROM python:3.11-slim
COPY --from=build /opt/akash-ext /opt/akash-ext
ENV PATH=/opt/akash-ext/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["akash-ext"]
CMD ["run"]
