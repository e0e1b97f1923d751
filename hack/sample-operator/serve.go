package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	certFile = "/tmp/k8s-webhook-server/serving-certs/tls.crt"
	keyFile  = "/tmp/k8s-webhook-server/serving-certs/tls.key"
	// A pod that is told to stop serves on until no request has come for this long: a Service lets go of it only later.
	quietPeriod = 2 * time.Second
)

// serve answers with the state on port 8080, and with the webhooks on 9443 if there is a certificate. It reads that
// only once, as many operators do.
func serve(ctx context.Context, state func() any, webhooks http.Handler) error {
	requests := make(chan struct{}, 1)
	noted := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case requests <- struct{}{}:
			default:
			}
			w.Header().Set("Connection", "close") // So every call goes through the Service, and checks the certificate.
			next.ServeHTTP(w, r)
		})
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("/", noted(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, state()) })))

	failed := make(chan error, 2)
	if _, err := os.Stat(certFile); err == nil && webhooks != nil {
		go func() { failed <- http.ListenAndServeTLS(":9443", certFile, keyFile, noted(webhooks)) }()
	}
	go func() { failed <- http.ListenAndServe(":8080", mux) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	for {
		select {
		case <-requests:
		case <-time.After(quietPeriod):
			return nil
		}
	}
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // It fails only when the caller has gone.
}

// probe is a client inside the cluster. It counts from its first success, when the Service has been set up,
// and keeps the first failures.
func probe(ctx context.Context, url string) error {
	var (
		mu    sync.Mutex
		tally struct {
			Successes int      `json:"successes"`
			Failures  []string `json:"failures"`
		}
	)
	client := &http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	go func() {
		for range time.Tick(50 * time.Millisecond) {
			err := get(client, url)
			mu.Lock()
			if err == nil {
				tally.Successes++
			} else if tally.Successes > 0 && len(tally.Failures) < 20 {
				tally.Failures = append(tally.Failures, time.Now().Format(time.StampMilli)+" "+err.Error())
			}
			mu.Unlock()
		}
	}()
	return serve(ctx, func() any {
		mu.Lock()
		defer mu.Unlock()
		return tally
	}, nil)
}

func get(client *http.Client, url string) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
