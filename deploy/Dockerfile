# The images of `make image`, for pipelines that build with Docker. From the top of the checkout:
#
#   docker build -f deploy/Dockerfile --target outrigger -t outrigger .
#   docker build -f deploy/Dockerfile --target outrigger-handlers -t outrigger-handlers .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
ARG COMMIT=
RUN make "bin/platforms/linux/$TARGETARCH" "VERSION=$VERSION" "COMMIT=$COMMIT" && mv "bin/platforms/linux/$TARGETARCH" /out

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENV PATH=/usr/local/bin

FROM base AS outrigger-handlers
COPY --from=build /out/outrigger-handlers /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/outrigger-handlers"]

FROM base AS outrigger
COPY --from=build /out/outrigger /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/outrigger"]
