# Any image with Python 3.11 or later as `python3`. Name it by digest for a build that can be repeated.
ARG BASE=python:3.11-slim-bookworm
# Kubernetes' own kube-scheduler images, to take schedulers from. The base image has none.
ARG SCHEDULER_1=$BASE
ARG SCHEDULER_2=$BASE
ARG SCHEDULER_3=$BASE
ARG SCHEDULER_4=$BASE
ARG SCHEDULER_5=$BASE

FROM $SCHEDULER_1 AS scheduler-1
FROM $SCHEDULER_2 AS scheduler-2
FROM $SCHEDULER_3 AS scheduler-3
FROM $SCHEDULER_4 AS scheduler-4
FROM $SCHEDULER_5 AS scheduler-5

FROM $BASE AS build
COPY image/requirements.txt /source/
RUN python3 -m venv /opt/shadowscale \
    && /opt/shadowscale/bin/pip install --no-cache-dir --no-deps --only-binary=:all: --requirement /source/requirements.txt
COPY pyproject.toml README.md LICENSE /source/
COPY autoscaler /source/autoscaler
RUN /opt/shadowscale/bin/pip install --no-cache-dir --no-deps /source && /opt/shadowscale/bin/pip check

# One scheduler for each Kubernetes version, so that the pod downloads nothing.
COPY --from=scheduler-1 /usr/local/bin /given/1
COPY --from=scheduler-2 /usr/local/bin /given/2
COPY --from=scheduler-3 /usr/local/bin /given/3
COPY --from=scheduler-4 /usr/local/bin /given/4
COPY --from=scheduler-5 /usr/local/bin /given/5
# More versions to fetch, such as "1.34 1.35". With none here and no image above, all that can be had are fetched.
ARG MINORS=""
RUN /opt/shadowscale/bin/python -m autoscaler.toolchain.bundle /opt/schedulers /given $MINORS

FROM $BASE
LABEL org.opencontainers.image.title=shadowscale org.opencontainers.image.version=0.2.0
COPY --from=build /opt /opt
# Gardener starts its autoscaler as ./cluster-autoscaler.
RUN ln -s /opt/shadowscale/bin/cluster-autoscaler /cluster-autoscaler
WORKDIR /
ENV PATH=/opt/shadowscale/bin:/usr/local/bin:/usr/bin:/bin SHADOWSCALE_BINARIES=/opt/schedulers PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["shadowscale"]
