# One image for CPUs and NVIDIA GPUs. docs/deployment.md describes the build arguments.
FROM python:3.11-bookworm AS build
ARG EXTRAS=torch,otel
ARG TORCH_INDEX=
ENV PATH=/opt/juece/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /src

# torch has a layer of its own, so that a change to Juece does not fetch it again.
COPY constraints.txt ./
RUN python -m venv /opt/juece \
    && case "$EXTRAS" in *torch* | *train*) \
        pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --requirement constraints.txt ;; \
    esac
COPY . .
# Only with its `default` extra does Ray serve the health pages that KubeRay probes.
RUN case "$EXTRAS" in *ray*) set -- "ray[default]" ;; esac \
    && pip install --constraint constraints.txt ".[$EXTRAS]" "$@"

FROM python:3.11-slim-bookworm
# Triton builds its GPU launcher with a C compiler, and llama.cpp needs OpenMP.
# Compose and KubeRay probe with wget, and KubeRay may start Ray in a login shell, which resets PATH.
# Debian drops old versions from its archive, so a pinned one would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libgomp1 wget \
    && rm -rf /var/lib/apt/lists/* \
    && ln --symbolic /opt/juece/bin/ray /usr/local/bin/ray \
    && useradd --uid 10001 --create-home juece \
    && install --directory --owner juece /cache
COPY --from=build /opt/juece /opt/juece

# Beyond loopback the server starts only with TLS and credentials, or with JUECE_SERVE_INSECURE.
# GKE mounts the GPU's driver in /usr/local/nvidia, and does not tell the linker.
ENV PATH=/opt/juece/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    JUECE_SERVE_HOST=0.0.0.0 \
    XDG_CACHE_HOME=/cache \
    TRITON_CACHE_DIR=/cache/triton
USER 10001
EXPOSE 50051 8787
ENTRYPOINT ["juece"]
CMD ["serve"]
