# From the root of a clone: docker build -f deploy/Dockerfile -t raftwood .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# With .git, from which Go takes the version.
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/raftwood ./cmd/raftwood \
    && mkdir -p /out/state/raftwood

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/raftwood /usr/local/bin/
# A new named volume takes this folder's owner.
COPY --from=build --chown=65532:65532 /out/state/ /var/lib/
USER 65532:65532
ENV PATH=/usr/local/bin RAFTWOOD_DATA=/var/lib/raftwood
VOLUME /var/lib/raftwood
ENTRYPOINT ["raftwood"]
CMD ["serve"]
