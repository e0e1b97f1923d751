package extension

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	v1 "olmx.dev/olmx/api/v1"
)

var (
	readyGauge   = gauge("olmx_extension_ready", "Whether the extension is Ready.")
	stalledGauge = gauge("olmx_extension_stalled", "Whether the extension needs a person.")
	expiryGauge  = gauge("olmx_extension_certificate_expiry_timestamp_seconds", "When the first of the extension's serving certificates expires.")
)

func gauge(name, help string) *prometheus.GaugeVec {
	return promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"extension"})
}

func recordMetrics(ext *v1.ClusterExtension, expiry time.Time) {
	for kind, gauge := range map[string]*prometheus.GaugeVec{v1.TypeReady: readyGauge, v1.TypeStalled: stalledGauge} {
		var value float64
		if meta.IsStatusConditionTrue(ext.Status.Conditions, kind) {
			value = 1
		}
		gauge.WithLabelValues(ext.Name).Set(value)
	}
	switch {
	case !expiry.IsZero():
		expiryGauge.WithLabelValues(ext.Name).Set(float64(expiry.Unix()))
	case isReady(ext) && !isPaused(ext):
		expiryGauge.DeleteLabelValues(ext.Name) // It has no webhooks, or no longer.
	}
}

func forgetMetrics(extension string) {
	for _, gauge := range []*prometheus.GaugeVec{readyGauge, stalledGauge, expiryGauge} {
		gauge.DeleteLabelValues(extension)
	}
}
