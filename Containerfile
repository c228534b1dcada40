# An image that scores on CPUs. docs/installing.md shows how to build and run it.
FROM python:3.12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends g++
COPY . /source
RUN python -m venv /opt/symnet && /opt/symnet/bin/pip install --no-cache-dir "/source[images,s3]" \
    --extra-index-url https://download.pytorch.org/whl/cpu

FROM python:3.12-slim
COPY --from=build /opt/symnet /opt/symnet
# Any user may run it, so the caches must not lie in a home folder.
ENV PATH=/opt/symnet/bin:$PATH SYMNET_CACHE=/cache/symnet HF_HOME=/cache/huggingface
RUN mkdir --mode 1777 /cache /data
USER nobody
WORKDIR /data
ENTRYPOINT ["symnet"]
