# For amd64 and arm64: docker buildx build --platform linux/amd64,linux/arm64 --tag REGISTRY/gpurefit:0.2.0 --push .
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/gpurefit \
 && /opt/gpurefit/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/gpurefit /opt/gpurefit
ENV PATH=/opt/gpurefit/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
ENTRYPOINT ["gpurefit"]
CMD ["worker"]
