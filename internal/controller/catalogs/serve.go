package catalogs

import (
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

const pathPrefix, pathSuffix = "/catalogs/", "/api/v1/all"

// etag is the image's digest, which is the same on every replica.
func etag(pinned string) string { return `"` + pinned[strings.LastIndex(pinned, "@")+1:] + `"` }

// Handler serves each catalog at /catalogs/NAME/api/v1/all, as OLMv1's clients expect.
func (r *Reconciler) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+pathPrefix+"{name}"+pathSuffix, r.serveAll)
	return gzhttp.GzipHandler(mux)
}

func (r *Reconciler) serveAll(w http.ResponseWriter, request *http.Request) {
	var served *content
	r.mu.RLock()
	t := r.trackers[request.PathValue("name")]
	if t != nil {
		served = t.content
	}
	r.mu.RUnlock()

	switch {
	case t == nil:
		http.Error(w, "no available ClusterCatalog has this name", http.StatusNotFound)
	case served == nil:
		w.Header().Set("Retry-After", "2")
		http.Error(w, "the catalog is not loaded yet", http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/jsonl")
		w.Header().Set("ETag", etag(served.ref))
		http.ServeContent(w, request, "", time.Time{}, io.NewSectionReader(served.all, 0, served.size))
	}
}
