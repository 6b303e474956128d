# `cofferdam image` makes an equivalent image with no Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X cofferdam.dev/cofferdam/internal/cli.version=$VERSION" \
      -o /out/usr/local/bin/cofferdam ./cmd/cofferdam \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /out/tmp \
 && printf '%s\n' root:x:0:0:root:/tmp:/sbin/nologin nonroot:x:65532:65532:nonroot:/tmp:/sbin/nologin >/out/etc/passwd \
 && printf '%s\n' root:x:0: nonroot:x:65532: >/out/etc/group

FROM scratch
COPY --from=build /out/ /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cofferdam"]
