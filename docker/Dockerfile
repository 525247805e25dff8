# From the root of the source tree: docker build -f docker/Dockerfile -t kgagent .
FROM python:3.15-slim AS build
ARG EXTRAS=mcp,otel
COPY . /src
RUN python -m venv /opt/kgagent && /opt/kgagent/bin/pip install --no-cache-dir "/src[$EXTRAS]"

FROM python:3.15-slim
# A new named volume takes the owner and the mode of the folder that it covers.
RUN useradd --uid 10001 --create-home kgagent && install -d -o kgagent -g kgagent -m 700 /data /secrets
COPY --from=build /opt/kgagent /opt/kgagent
COPY --chmod=644 docker/start.py /opt/kgagent/start.py
ENV PATH=/opt/kgagent/bin:$PATH
ENV PYTHONUNBUFFERED=1 KGAGENT_DATA=/data KGAGENT_HOST=0.0.0.0 KGAGENT_PORT=8000
USER 10001
WORKDIR /home/kgagent
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['KGAGENT_PORT'])); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["python", "/opt/kgagent/start.py"]
CMD ["serve"]
