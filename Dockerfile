ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/streamer
COPY deploy/requirements.txt /src/
# paho-mqtt 1, which pysparkplug requires, is plain Python and has no wheel.
RUN /opt/streamer/bin/pip install --only-binary=:all: --no-binary=paho-mqtt --no-deps \
    -r /src/requirements.txt
COPY pyproject.toml README.md /src/
COPY config /src/config
COPY streamer /src/streamer
RUN /opt/streamer/bin/pip install --no-deps /src && /opt/streamer/bin/pip check

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin streamer
COPY --from=build /opt/streamer /opt/streamer
# Probes and scrapes come from outside the container, which loopback would shut out.
ENV PATH=/opt/streamer/bin:$PATH STREAMER_HTTP__LISTEN=0.0.0.0:9780
# The user has no home, and a restart should not compile the detector again.
ENV NUMBA_CACHE_DIR=/tmp/numba
# A number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 9780
ENTRYPOINT ["streamer"]
CMD ["run"]
