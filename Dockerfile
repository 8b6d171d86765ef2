FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/fabriclog \
    && /opt/fabriclog/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/fabriclog /opt/fabriclog
# For journalctl, with which `collect kernel` reads a node's journal.
RUN apt-get update && apt-get install --yes --no-install-recommends systemd && rm -rf /var/lib/apt/lists
RUN useradd --create-home --uid 10001 fabriclog && install --directory --owner fabriclog /data
USER fabriclog
ENV PATH=/opt/fabriclog/bin:$PATH FABRICLOG_HOME=/data
ENTRYPOINT ["fabriclog"]
