# One image for every service. From the top of the repository: docker build -f deploy/Dockerfile -t capmesh:local .
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim
# An image that holds a ready /capmesh spares the build.
ARG BINARY_IMAGE=build

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked -p capmesh && cp target/release/capmesh /capmesh

FROM ${BINARY_IMAGE} AS binary

FROM ${BASE_IMAGE}
# Sandboxes see this image's /usr, so it holds the servers' interpreters, and the installers of `capmesh add`.
ARG PACKAGES="bubblewrap ca-certificates git tini python3 python3-venv nodejs npm"
RUN dpkg -s $PACKAGES >/dev/null 2>&1 || { \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; }
# A new volume takes its owner and its first files from these.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home capmesh \
    && install -d -o capmesh -g capmesh -m 700 /var/lib/capmesh /run/capmesh \
    && install -d -o capmesh -g capmesh /etc/capmesh/capabilities
COPY --chown=capmesh:capmesh capabilities/examples /etc/capmesh/capabilities
COPY --chmod=755 deploy/entrypoint.sh /usr/local/bin/capmesh-entrypoint
COPY --chmod=755 --from=binary /capmesh /usr/local/bin/capmesh
ENV CAPMESH_STATE_DIR=/var/lib/capmesh CAPMESH_BRIDGE=/run/capmesh/hostdesk.sock
USER 10001:10001
# tini reaps what a killed sandbox leaves.
ENTRYPOINT ["tini", "--", "capmesh-entrypoint"]
CMD ["--help"]
