# From the repository's root: docker build -f deploy/Dockerfile -t decocast:0.3.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin decocast && strip target/release/decocast

# No shell and no package manager: the C library, root certificates and the binary.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/decocast /usr/local/bin/decocast
USER 65532:65532
EXPOSE 9090
ENTRYPOINT ["decocast"]
