# Any image with Rust, a C compiler and glibc's static libraries. The build is native: amd64 or arm64.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
# `release` builds faster than `dist`, and gives a larger binary.
ARG PROFILE=dist
WORKDIR /src
COPY . .
# Naming the target keeps crt-static away from proc macros. The cache may come from another checkout, and Cargo
# trusts file times, so `touch` makes it compile these sources.
RUN --mount=type=cache,id=webhook-await,target=/cache,sharing=locked \
    target=$(rustc --print host-tuple) \
    && touch src/lib.rs src/main.rs \
    && CARGO_HOME=/cache/cargo RUSTFLAGS='-C target-feature=+crt-static' \
       cargo build --locked --bin webhook-await --profile "$PROFILE" --target "$target" --target-dir /cache/target \
    && cp "/cache/target/$target/$PROFILE/webhook-await" /webhook-await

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
