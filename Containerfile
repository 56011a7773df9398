# tidepoll as a container image. docs/container.md says how to run it.

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make pkg-config libssl-dev zlib1g-dev libclang-dev
WORKDIR /build
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
# curl is for the health check. tini reaps the processes that a job's commands leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libssl3 libstdc++6 tini zlib1g \
    && rm -r /var/lib/apt/lists/* \
    && groupadd --gid 10001 tidepoll \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/tidepoll tidepoll \
    && install -d /etc/tidepoll/jobs \
    && install -d -m 700 -o tidepoll -g tidepoll /var/lib/tidepoll \
    && install -d -m 770 -o tidepoll -g tidepoll /srv/tidepoll
COPY --from=build /build/target/release/tidepoll /usr/bin/tidepoll
COPY scripts/container-entry /usr/bin/container-entry

# There is no VOLUME: it would give each new container an empty state, and hide that from the entry point.
ENV TIDEPOLL_CONFIG=/etc/tidepoll/jobs \
    STATE_DIRECTORY=/var/lib/tidepoll \
    TIDEPOLL_LISTEN=0.0.0.0:8471
USER 10001:10001
EXPOSE 8471
HEALTHCHECK --start-period=60s CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8471/readyz"]
ENTRYPOINT ["tini", "--", "container-entry"]
CMD ["run"]
