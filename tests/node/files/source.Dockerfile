# Puts the present source over an image of deploy/Dockerfile, whose dependencies the guest has.
ARG IMAGE
FROM $IMAGE
USER root
COPY . /source
RUN /usr/bin/python3 -m pip --python /opt/akash-ext/bin/python install \
    --no-cache-dir --no-deps --force-reinstall /source && rm -rf /source
USER 65532:65532
