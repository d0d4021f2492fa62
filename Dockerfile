FROM python:3.11-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY autoscaler /source/autoscaler
RUN python -m venv /opt/shadowscale && /opt/shadowscale/bin/pip install --no-cache-dir /source

# One scheduler for each Kubernetes version, so that the pod downloads nothing. Empty means all that we support.
ARG MINORS=""
RUN /opt/shadowscale/bin/python - /opt/schedulers $MINORS <<'PYTHON'
import shutil, sys
from pathlib import Path
from autoscaler.toolchain.binaries import MINORS, locate

for minor in sys.argv[2:] or MINORS:
    scheduler = locate("kube-scheduler", minor)
    folder = Path(sys.argv[1], scheduler.minor)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(scheduler.path, folder)
PYTHON

FROM python:3.11-slim
COPY --from=build /opt /opt
# Gardener starts its autoscaler as ./cluster-autoscaler.
RUN ln -s /opt/shadowscale/bin/cluster-autoscaler /cluster-autoscaler
WORKDIR /
ENV PATH=/opt/shadowscale/bin:$PATH SHADOWSCALE_BINARIES=/opt/schedulers PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["shadowscale"]
