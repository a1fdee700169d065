# docker build -t labelassign:cpu .
# docker build -t labelassign:gpu --target gpu .

# Any glibc image with Python 3.10 or later and its venv module.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/labelassign
COPY . /src
RUN /opt/labelassign/bin/pip install --no-cache-dir /src

FROM ${BASE} AS runtime
COPY --from=build /opt/labelassign /opt/labelassign
COPY deploy/docker/entrypoint /usr/local/bin/entrypoint
# Listening on 0.0.0.0, the server will not start without a token, mutual TLS or
# LABELASSIGN_ALLOW_UNAUTHENTICATED=true.
ENV PATH=/opt/labelassign/bin:$PATH \
    LABELASSIGN_LISTEN=0.0.0.0:50051 \
    LABELASSIGN_METRICS=0.0.0.0:9464 \
    LABELASSIGN_HEALTH=127.0.0.1:50052
EXPOSE 50051 9464
# The health port has no TLS and asks for no token, so this works however the server is secured.
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD labelassign health "$LABELASSIGN_HEALTH"
RUN entrypoint --compile
ENTRYPOINT ["entrypoint"]
CMD ["serve"]

FROM runtime AS gpu
# torch's wheels bring CUDA, and the container runtime brings the driver. For an older driver,
# give pip other arguments here.
ARG TORCH="torch>=2.6"
RUN pip install --no-cache-dir $TORCH
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

FROM runtime AS cpu
ENV LABELASSIGN_DEVICE=cpu
USER 10001:10001
