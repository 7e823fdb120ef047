# From the root of the repository:
#   docker build -f config/deploy/Dockerfile -t keelmq:0.1.0 .
#
# Checked by dockerfile-utils, and by starting nodes with its command. NOT BUILT by a Docker engine.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md build.rs ./
COPY src src
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10911 --user-group --create-home --home-dir /var/lib/keelmq keelmq
COPY --from=build /usr/local/bin/keelmq /usr/local/bin/keelmq
USER 10911:10911

# The default store is ~/store. Settings come from KEELMQ_* variables, or from `broker -c FILE`.
ENV HOME=/var/lib/keelmq
VOLUME /var/lib/keelmq
EXPOSE 8081 9876 10909 10911 10914 40911
ENTRYPOINT ["keelmq"]
CMD ["broker"]
