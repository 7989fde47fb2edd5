FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/contextcodec
RUN python -m pip --python /opt/contextcodec/bin/python install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/contextcodec /opt/contextcodec
# A new volume takes the owner of the folder that it covers.
RUN install --directory --owner 10001 --group 10001 /data /token
USER 10001:10001
ENV PATH=/opt/contextcodec/bin:$PATH XDG_CONFIG_HOME=/data CONTEXTCODEC_HOST=0.0.0.0
EXPOSE 8000 8000/udp 8001/udp
HEALTHCHECK --interval=10s --timeout=5s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["contextcodec", "serve"]
