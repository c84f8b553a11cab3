# From the top of the clone: docker build -f deploy/Dockerfile -t phased .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY phased phased
RUN python3 -m venv /opt/phased && /opt/phased/bin/pip install --no-cache-dir .

FROM ${BASE}
COPY --from=build /opt/phased /opt/phased
ENV PATH=/opt/phased/bin:$PATH PHASED_MODELS=/var/lib/phased/models STATE_DIRECTORY=/var/lib/phased
# It runs as root, because container runtimes give added capabilities to no other user.
ENTRYPOINT ["phased"]
CMD ["run"]
