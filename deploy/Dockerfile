# From the repository's root:
#
#     docker build -f deploy/Dockerfile -t tolva .
#     docker run -v tolva:/var/lib/tolva -p 127.0.0.1:7680-7681:7680-7681 tolva serve --insecure
#
# See docs/guides/deploy.md.

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin tolva

FROM debian:bookworm-slim
RUN groupadd --gid 7680 tolva \
    && useradd --uid 7680 --gid 7680 --no-create-home --shell /usr/sbin/nologin tolva \
    && install -d -o tolva -g tolva -m 0700 /var/lib/tolva /var/lib/tolva-key
COPY --from=build /src/target/release/tolva /usr/local/bin/
COPY tuning/*.toml /etc/tolva/
USER 7680:7680
# The host cannot reach a container's loopback address, so listen on all addresses. `-p` decides who can connect.
ENV TOLVA_DATA_DIR=/var/lib/tolva TOLVA_HTTP=0.0.0.0:7680 TOLVA_NATIVE=0.0.0.0:7681
VOLUME /var/lib/tolva
EXPOSE 7680 7681
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["tolva", "health"]
ENTRYPOINT ["tolva"]
CMD ["serve"]
