# From the repository's root:
#   docker build -f docker/Dockerfile -t nolan-vllm .
#   docker build -f docker/Dockerfile -t nolan-vllm:cpu --build-arg DEVICE=cpu .
ARG DEVICE=gpu
ARG VLLM_VERSION=0.36.0

# Each base has vLLM, uv, and the user 2000 in group 0 with the home /home/vllm.
FROM vllm/vllm-openai:v${VLLM_VERSION} AS gpu
ENV NOLAN_REQUIRE_GPU=1

FROM python:3.11-slim-bookworm AS cpu
ARG VLLM_VERSION
# With libgomp1, Numba shares torch's threads.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0 \
    && uv pip install --system --no-cache --compile-bytecode "vllm==${VLLM_VERSION}" \
    && useradd --uid 2000 --gid 0 --create-home vllm

# hadolint ignore=DL3006
FROM ${DEVICE}
COPY . /src
# The base's vLLM and torch are left out of the resolution, so that its CUDA libraries stay as they were built.
RUN printf 'vllm\ntorch\n' > /src/in-the-base.txt \
    && uv pip install --system --no-cache --compile-bytecode --excludes /src/in-the-base.txt /src \
    && install -m 755 /src/docker/vllm "$(command -v vllm)" \
    && install -d -o 2000 -g 0 -m 775 /cache

ENV HOME=/home/vllm USER=vllm HF_HOME=/cache
# What is compiled at the first start is kept beside the models.
ENV VLLM_CACHE_ROOT=/cache/vllm TRITON_CACHE_DIR=/cache/triton NUMBA_CACHE_DIR=/cache/numba
USER 2000:0
WORKDIR /home/vllm
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m \
    CMD ["python3", "-c", "import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["nolan", "serve", "--host", "0.0.0.0"]
CMD []
