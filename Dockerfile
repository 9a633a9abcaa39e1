# A Debian image with Rust and gcc. It runs natively, and cross-compiles for another platform.
ARG BUILDER=rust:1.95-bookworm

FROM --platform=$BUILDPLATFORM ${BUILDER} AS build
ARG TARGETARCH
RUN set -e; \
    [ "$TARGETARCH" = arm64 ] && machine=aarch64 || machine=x86_64; \
    [ -d "$(rustc --print sysroot)/lib/rustlib/$machine-unknown-linux-gnu" ] || rustup target add $machine-unknown-linux-gnu; \
    command -v $machine-linux-gnu-gcc || { \
      apt-get update; \
      apt-get install -y --no-install-recommends "gcc-$(echo $machine | tr _ -)-linux-gnu" "libc6-dev-$TARGETARCH-cross"; \
    }
# `release` builds faster than `dist`, and gives a larger binary.
ARG PROFILE=dist
# The image leaves out the default features, which are for a terminal.
ARG CARGO_OPTIONS=--no-default-features
WORKDIR /src
COPY . .
# The cache may come from another checkout, and Cargo trusts file times, so `touch` makes it compile these sources.
RUN --mount=type=cache,id=webhook-await,target=/cache,sharing=locked \
    touch src/lib.rs src/main.rs \
    && CARGO_HOME=/cache/cargo CARGO_TARGET_DIR=/cache/target scripts/binary "$TARGETARCH" /webhook-await $CARGO_OPTIONS

FROM scratch
ARG VERSION=dev
ARG REVISION=unknown
LABEL org.opencontainers.image.title="webhook-await" \
      org.opencontainers.image.description="Blocks until a Kubernetes webhook works for the API server, and otherwise says why" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"
COPY --from=build /webhook-await /webhook-await
USER 65532:65532
ENTRYPOINT ["/webhook-await"]
