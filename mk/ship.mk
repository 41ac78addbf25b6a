# Images, release archives and the files in deploy/.

# A build is called by a tag's name only if it is that tag; git adds the distance and "-dirty".
VERSION ?= $(or $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null),devel)
COMMIT ?= $(shell git describe --always --exclude '*' --abbrev=12 --dirty 2>/dev/null)
SOURCE_DATE_EPOCH ?= $(or $(shell git log -1 --format=%ct 2>/dev/null),0)
STAMP := github.com/outrigger-dev/outrigger/internal/version
LDFLAGS_GO = -X $(STAMP).release=$(VERSION) -X $(STAMP).commit=$(COMMIT)

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
IMAGE_PLATFORMS = $(filter linux/%,$(PLATFORMS))
CA_BUNDLE ?= $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem))

PACK = go run -C tools ./pack -root '$(CURDIR)' -version '$(VERSION)' -commit '$(COMMIT)' -epoch '$(SOURCE_DATE_EPOCH)'

.PHONY: image dist test-packages generate-deploy deploy-check lint-deploy FORCE

ci-extra: test-packages
lint: lint-deploy deploy-check

# Each platform compiles client-go once, which takes minutes.
bin/platforms/%: FORCE
	GOOS=$(*D) GOARCH=$(*F) $(GO_BUILD) -ldflags '-s -w $(LDFLAGS_GO)' -o $@/ ./shim/cmd/outrigger ./handlers/cmd/outrigger-handlers

image: $(IMAGE_PLATFORMS:%=bin/platforms/%) ## Build OCI archives of both images in dist/images; needs no Docker
	$(PACK) -ca-bundle '$(if $(CA_BUNDLE),$(abspath $(CA_BUNDLE)))' images $(IMAGE_PLATFORMS)

dist: $(PLATFORMS:%=bin/platforms/%) ## Build release archives and checksums in dist; PLATFORMS=linux/amd64 picks some
	$(PACK) archives $(PLATFORMS)

TESTED_PLATFORMS ?= linux/amd64 linux/arm64

test-packages: bin/demo ## Build images and archives for Linux, and run stories from them; needs bubblewrap, git and skopeo
	$(MAKE) image dist PLATFORMS='$(TESTED_PLATFORMS)'
	@bin/demo -assets >/dev/null
	cd e2e && OUTRIGGER_VERSION='$(VERSION)' OUTRIGGER_PLATFORMS='$(TESTED_PLATFORMS)' \
	  OUTRIGGER_BIN='$(CURDIR)/bin/platforms/linux/$(shell go env GOHOSTARCH)' \
	  go test -tags packages -run '^TestPackaged' $(TESTFLAGS) -count=1 -parallel $(PARALLEL) -timeout 30m .

generate-deploy: build ## Regenerate deploy/examples and the chart's rights for the bundled handlers
	deploy/generate.sh deploy

deploy-check: build ## Fail if those are stale
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && deploy/generate.sh "$$out" && \
	  diff -r "$$out/examples" deploy/examples && diff -r "$$out/chart/bundled" deploy/chart/bundled || \
	  { echo "deploy/ is stale: run 'make generate-deploy'"; exit 1; }

# Installing Debian's package would start a server on the port of InspectService.
PROMTOOL ?= bin/promtool
bin/promtool:
	@mkdir -p bin && out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
	  (cd "$$out" && apt-get -qq download prometheus && dpkg-deb -x prometheus_*.deb .) && cp "$$out/usr/bin/promtool" $@

lint-deploy: $(filter bin/%,$(PROMTOOL)) ## Lint the chart and the packer, and test the alert rules; needs helm, and Debian or PROMTOOL=promtool
	helm lint --quiet --strict deploy/chart --set 'image=a,handler.image=b,handler.bundled={mysql}'
	$(PROMTOOL) test rules deploy/alerts_test.yaml
	cd tools && golangci-lint run ./...
