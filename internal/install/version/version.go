// Package version says which build of olmx is running.
package version

import (
	"cmp"
	"encoding/json"
	"net/http"
	"runtime"
	"runtime/debug"
)

// Path is where the controller serves its Info, beside the catalogs.
const Path = "/version"

// The linker sets these, with the flags that hack/version.sh prints.
var version, commit string

// Info describes a build.
type Info struct {
	Version string `json:"version"`
	Commit  string `json:"commit,omitempty"`
	// Kubernetes is the version of k8s.io/api that the config schema describes.
	Kubernetes string `json:"kubernetesAPI"`
	Go         string `json:"go"`
}

// Get returns this program's Info. A build without the linker's flags has what the go command recorded.
func Get() Info {
	info := Info{Version: version, Commit: commit, Go: runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		info.Version = cmp.Or(info.Version, build.Main.Version)
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				info.Commit = cmp.Or(info.Commit, setting.Value)
			}
		}
		for _, dep := range build.Deps {
			if dep.Path == "k8s.io/api" {
				info.Kubernetes = dep.Version
			}
		}
	}
	info.Version = cmp.Or(info.Version, "(devel)")
	return info
}

// Serve answers with this program's Info.
func Serve(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(Get()) // The client may have hung up.
}
