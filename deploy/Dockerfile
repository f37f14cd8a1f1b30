# From the project's root: docker build -f deploy/Dockerfile -t mooncake-go .
FROM golang:1.26-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libibverbs-dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make commands licences

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/mooncake
COPY --from=build /src/build/bin/ /usr/local/bin/
COPY --from=build /src/build/LICENSE /src/build/THIRD_PARTY_NOTICES /usr/share/doc/mooncake-go/
USER 65532:65532
VOLUME /var/lib/mooncake
EXPOSE 50051 9003
CMD ["mooncake_master", "--data_dir=/var/lib/mooncake"]
