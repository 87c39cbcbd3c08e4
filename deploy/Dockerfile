# From the repository's root: docker build --file deploy/Dockerfile --tag lanewright .
ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/lanewright \
 && /opt/lanewright/bin/pip install --no-cache-dir --constraint constraints.txt '.[kubernetes]'

FROM $BASE
COPY --from=build /opt/lanewright /opt/lanewright
RUN useradd --uid 65532 --home-dir /tmp --no-create-home lanewright
# /tmp is the one folder that it writes to.
ENV PATH=/opt/lanewright/bin:$PATH HOME=/tmp LANEWRIGHT_HOME=/tmp/lanewright
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532
ENTRYPOINT ["lanewright"]
CMD ["kube", "operator"]
