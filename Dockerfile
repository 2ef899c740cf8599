FROM python:3.12-slim AS build
ARG EXTRAS=cluster
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY examples examples
RUN python -m venv /opt/tuppence
RUN /opt/tuppence/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.12-slim
# The embedded model, in the extra `local`, needs libgomp.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home --home-dir /data tuppence
COPY --from=build /opt/tuppence /opt/tuppence
ENV PATH=/opt/tuppence/bin:$PATH TUPPENCE_DB=/data/tuppence.db
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tuppence"]
CMD ["serve", "--host", "0.0.0.0"]
