# docker build -t dist-ptb:cpu .
# docker build -t dist-ptb:gpu --build-arg VARIANT=gpu .

# Any glibc image with Python 3.14 and its venv module. CUDA comes from wheels, not from here.
ARG BASE=docker.io/library/python:3.14-slim

FROM ${BASE} AS python
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# The official images ship the standard library without bytecode, and a pod cannot write any.
RUN python3 -m venv /opt/venv \
    && python -m compileall -q -x '/(tests?|site-packages)/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# A stage of its own, so that only a change of dependencies rebuilds their layer.
FROM python AS requirements
ARG VARIANT=cpu
COPY pyproject.toml /
RUN python -c 'import sys, tomllib; \
project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
extras = project["optional-dependencies"] | {"cpu": []}; \
sys.argv[1] in ("cpu", "gpu") or sys.exit("VARIANT must be cpu or gpu"); \
print(*project["dependencies"], *extras[sys.argv[1]], *extras["s3"], *extras["gs"], sep="\n")' "$VARIANT" > /requirements.txt

FROM python AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python
COPY --from=requirements /requirements.txt /opt/
RUN pip install --compile -r /opt/requirements.txt
COPY --from=wheel /wheel /opt/wheel
RUN pip install --compile --no-deps /opt/wheel/*.whl && install -d -o 10001 -g 10001 /volume
# A number, so that the kubelet can tell that it is not root. Caches go to the home folder.
USER 10001:10001
ENV HOME=/tmp USER=dist-ptb PYTHONUNBUFFERED=1
WORKDIR /volume
ENTRYPOINT ["dist-ptb"]
CMD ["train"]
