package bench

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// requests counts what the API server answered, refusals included and watches left out.
type requests struct {
	// events are among the writes.
	writes, reads, events float64
}

func (r requests) since(earlier requests) requests {
	return requests{r.writes - earlier.writes, r.reads - earlier.reads, r.events - earlier.events}
}

// requests is the API server's own count, less the driver's share. Only one contender runs at a
// time, so the difference of two is that contender's.
func (b *bench) requests() requests {
	r := requests{writes: -float64(b.driven.writes.Load()), reads: -float64(b.driven.reads.Load())}
	for _, series := range b.serverMetrics()["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range series.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		// All that the contenders touch; the control plane keeps renewing Leases of its own.
		if !slices.Contains([]string{parentResource.Resource, "configmaps", "events", "namespaces"}, labels["resource"]) {
			continue
		}
		switch count := series.GetCounter().GetValue(); labels["verb"] {
		case "WATCH":
		case "GET", "LIST":
			r.reads += count
		default:
			r.writes += count
			if labels["resource"] == "events" {
				r.events += count
			}
		}
	}
	return r
}

const allocatedMetric = "go_memstats_alloc_bytes_total"

func (b *bench) serverAllocatedMiB() float64 {
	series := b.serverMetrics()[allocatedMetric].GetMetric()
	if len(series) != 1 {
		b.t.Fatalf("the API server has %d series of %s", len(series), allocatedMetric)
	}
	return series[0].GetCounter().GetValue() / mebibyte
}

func (b *bench) serverMetrics() map[string]*dto.MetricFamily {
	text, err := b.cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(context.Background())
	harness.Must(b.t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(string(text)))
	harness.Must(b.t, err)
	return families
}

type requestCounter struct{ writes, reads atomic.Int64 }

func (c *requestCounter) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method != http.MethodGet {
			c.writes.Add(1)
		} else if !isWatch(r) {
			c.reads.Add(1)
		}
		return next.RoundTrip(r)
	})
}

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
