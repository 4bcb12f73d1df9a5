# The base needs Python 3.15 with its venv module, and glibc 2.39 or musl for orjson's wheel.
ARG BASE=python:3.15-slim-trixie

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.lock build-requirements.lock ./
# The build tools are pinned too, and have an environment of their own that the image leaves behind.
RUN python3 -m venv /opt/build \
    && /opt/build/bin/pip install --only-binary :all: --require-hashes -r build-requirements.lock \
    && python3 -m venv /opt/writeskew \
    && /opt/writeskew/bin/pip install --only-binary :all: --require-hashes -r requirements.lock
COPY . .
RUN /opt/build/bin/hatchling build --target wheel \
    && /opt/writeskew/bin/pip install --no-index --no-deps dist/*.whl \
    && /opt/writeskew/bin/pip check \
    && /opt/writeskew/bin/pip uninstall --yes pip

FROM build AS build-explore
RUN /opt/build/bin/pip --python /opt/writeskew/bin/python3 \
    install --only-binary :all: --require-hashes -r postgres-requirements.lock

FROM ${BASE} AS service
# The workers' heartbeats and counters go to /dev/shm, which a read-only container still has.
ENV PATH=/opt/writeskew/bin:/usr/local/bin:/usr/bin:/bin \
    TMPDIR=/dev/shm \
    WRITESKEW_HOST=0.0.0.0 \
    WRITESKEW_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['WRITESKEW_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["writeskew"]
CMD ["serve"]

# --target explore runs callers' SQL, and needs a Debian base. Read docs/hosting.md first.
FROM service AS explore
# The package would make a cluster of its own. initdb needs its user to have a name.
RUN mkdir /etc/postgresql-common \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends postgresql tini \
    && rm -rf /var/lib/apt/lists/* \
    && /usr/sbin/useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin writeskew
COPY --from=build-explore /opt/writeskew /opt/writeskew
# The clusters need more space than /dev/shm has. Nothing else is writable for initdb's cache.
ENV TMPDIR=/tmp XDG_CACHE_HOME=/tmp/cache WRITESKEW_EXPLORE=true
USER 10001:10001
# A cluster's processes outlive their parents, so something has to reap them.
ENTRYPOINT ["tini", "--", "writeskew"]
# A new entry point clears the command.
CMD ["serve"]

# The last stage is the default one.
FROM service
COPY --from=build /opt/writeskew /opt/writeskew
USER 10001:10001
