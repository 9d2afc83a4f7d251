# From the repository's root: docker build -f deploy/components/redeploy/Dockerfile -t decocast-redeploy:0.3.0 .
FROM denoland/deno:2.8.0
WORKDIR /app
COPY deno.json deno.lock ./
COPY clients clients
COPY examples/redeploy.ts examples/
RUN deno install --frozen
USER 65532:65532
ENV DENO_DIR=/tmp/deno
ENTRYPOINT ["deno", "run", "--node-modules-dir=manual", "--allow-net", "--allow-env", "--allow-read", "examples/redeploy.ts"]
