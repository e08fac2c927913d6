# The runtime image needs glibc and libgcc no older than the builder's, and CA certificates.
ARG BUILDER_IMAGE=rust:1.100-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src

# The AWS SDK takes most of the build. This layer holds it until a manifest changes.
COPY Cargo.toml Cargo.lock ./
COPY tests/evaluation/Cargo.toml tests/evaluation/
COPY tests/sandbox/Cargo.toml tests/sandbox/
RUN mkdir src tests/evaluation/src tests/sandbox/src \
    && echo 'fn main() {}' >src/main.rs \
    && touch src/lib.rs tests/evaluation/src/lib.rs tests/sandbox/src/lib.rs \
    && cargo build --release --locked --package ekspool \
    && rm -r src

COPY crds crds
COPY src src
# COPY keeps modification times, which would make the placeholder's build look current.
RUN find src -name '*.rs' -exec touch {} + \
    && cargo build --release --locked --package ekspool

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=ekspool \
      org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /usr/share/doc/ekspool/LICENSE
COPY --from=build /src/target/release/ekspool /usr/local/bin/ekspool
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/usr/local/bin/ekspool"]
CMD ["run"]
