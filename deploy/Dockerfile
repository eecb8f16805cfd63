# One image for the server, the scheduler, the workers and the CLI. From the repository's root:
#   docker build --file deploy/Dockerfile --tag tallfit .

FROM python:3.15-slim-trixie AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY client client
COPY service service
RUN python -m venv --without-pip /opt/tallfit \
 && python -m pip --python /opt/tallfit/bin/python install --quiet --no-cache-dir .
# Only clients draw plots, and nothing uses Arrow's headers or Flight, or the libraries' tests.
RUN python -m pip --python /opt/tallfit/bin/python uninstall --quiet --yes \
      matplotlib contourpy fonttools kiwisolver pillow \
 && find /opt/tallfit/lib \( -type d -name tests -o -path '*/pyarrow/include' \
      -o -path '*/pyarrow/*flight*.so*' \) -prune -exec rm -r {} +
COPY deploy/compile_kernels.py ./
RUN /opt/tallfit/bin/python compile_kernels.py \
 && mkdir /src/home

FROM python:3.15-slim-trixie
COPY --from=build /opt/tallfit /opt/tallfit
COPY --from=build --chown=65532:65532 /src/home /var/lib/tallfit
# BLAS would start a thread for each core of the node, whatever share of them the container has.
ENV PATH=/opt/tallfit/bin:$PATH \
    TALLFIT_CPU=portable \
    TALLFIT_HOME=/var/lib/tallfit \
    OPENBLAS_NUM_THREADS=1
USER 65532:65532
WORKDIR /var/lib/tallfit
ENTRYPOINT ["tallfit"]
CMD ["serve"]
