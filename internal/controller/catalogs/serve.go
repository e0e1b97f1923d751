package catalogs

import (
	"io"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

const pathPrefix = "/catalogs/"

// Handler serves each catalog at /catalogs/NAME/api/v1/all, as OLMv1's clients expect.
func (r *Reconciler) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+pathPrefix+"{name}/api/v1/all", r.serveAll)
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
		// The digest is the same on every replica, which a time of loading is not.
		w.Header().Set("ETag", `"`+served.digest+`"`)
		http.ServeContent(w, request, "", time.Time{}, io.NewSectionReader(served.all, 0, served.size))
	}
}
