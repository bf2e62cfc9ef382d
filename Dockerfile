# The image for the gateway, the monitor, and workers without a GPU.
FROM python:3.14-slim-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential
COPY . /source
RUN TORCH_BUILD=cpu /source/deploy/install.sh /opt/cnasv

FROM python:3.14-slim-trixie
# The compiler is for torch.compile.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists \
    && useradd --uid 10001 --create-home cnasv \
    && install --directory --owner cnasv /data /secrets
COPY --from=build /opt/cnasv /opt/cnasv
COPY --chmod=644 deploy/credentials.py /opt/credentials.py
ENV PATH=/opt/cnasv/bin:$PATH CNASV_HOME=/data
USER cnasv
WORKDIR /data
CMD ["cnasv", "worker"]
