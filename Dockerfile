# The default target runs any role; wakegate's own chart uses it. The KEDA HTTP add-on's chart
# sets no `command`, so the targets interceptor, scaler and operator pick theirs by entrypoint.

FROM rust:1.95-bookworm AS build
ARG TARGETARCH
# "plain" builds once, without a profile: for builds under emulation.
ARG BUILD=guided
RUN rustup component add llvm-tools \
    && apt-get update \
    && apt-get install --yes --no-install-recommends nginx-light nghttp2-server nghttp2-client
WORKDIR /src
COPY . .
# jemalloc runs only on pages up to the size that it was built for, and some arm64 kernels use 64 KiB.
RUN --mount=type=cache,id=registry-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=target-$TARGETARCH,target=/src/target \
    if [ "$TARGETARCH" = arm64 ]; then export JEMALLOC_SYS_WITH_LG_PAGE=16; fi \
    && if [ "$BUILD" = plain ]; \
    then cargo build --release --locked --bin wakegate && install -D target/release/wakegate /rootfs/wakegate; \
    else deploy/release/build.sh && install -D target/guided/wakegate /rootfs/wakegate; fi
# The binary stays on glibc, as it is tested and benchmarked, with only the libraries it links.
RUN ldd /rootfs/wakegate | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /rootfs \
    && install -D -m 644 -t /rootfs/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && echo 'hosts: files dns' > /rootfs/etc/nsswitch.conf \
    && chroot --userspec=65532:65532 /rootfs /wakegate --version

FROM scratch AS base
LABEL org.opencontainers.image.title="wakegate" \
      org.opencontainers.image.description="A scale-to-zero HTTP proxy for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /rootfs /
COPY LICENSE /LICENSE
# Numeric, so that the kubelet can verify runAsNonRoot where no runAsUser is set.
USER 65532:65532

FROM base AS interceptor
ENTRYPOINT ["/wakegate", "interceptor"]

FROM base AS scaler
ENTRYPOINT ["/wakegate", "scaler"]

FROM base AS operator
ENTRYPOINT ["/wakegate", "operator"]

FROM base AS wakegate
ENTRYPOINT ["/wakegate"]
