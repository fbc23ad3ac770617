# From the repository's root: docker build -f deploy/Dockerfile -t cmdrift:0.2.0 .

FROM python:3.11-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY cmdrift cmdrift
COPY worker worker
RUN python -m venv /opt/cmdrift \
    && /opt/cmdrift/bin/pip install --no-cache-dir --disable-pip-version-check -c constraints.txt '.[msk]'
COPY --chmod=755 deploy/image /opt/cmdrift/image
RUN /opt/cmdrift/image/compile-kernels

FROM python:3.11-slim-bookworm
COPY --from=build /opt/cmdrift /opt/cmdrift
ENV PATH=/opt/cmdrift/image:/opt/cmdrift/bin:$PATH HOME=/tmp TMPDIR=/tmp
USER 10001:10001
WORKDIR /tmp
VOLUME /tmp
EXPOSE 9464
ENTRYPOINT ["cmdrift"]
CMD ["run"]
