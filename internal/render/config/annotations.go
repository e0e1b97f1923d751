package config

import (
	"path"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/format/yamlfile"
)

// WarnOfMisspelt names those of a ClusterExtension's annotations that are near one which an admin gives to olmx.
// The API server takes any, so a slip in "paused" would pass in silence.
func (r *Report) WarnOfMisspelt(at string, annotations map[string]string) {
	known := []string{v1.AnnotationAdopt, v1.AnnotationApproved, v1.AnnotationIgnoreRequirements, v1.AnnotationPaused}
	for key := range annotations {
		for _, meant := range known {
			if _, near := message.Closest(path.Base(key), []string{path.Base(meant)}); near && path.Dir(key) == path.Dir(meant) {
				r.Warnf(yamlfile.Key(at, key), "means nothing to olmx; did you mean %q?", meant)
			}
		}
	}
}
