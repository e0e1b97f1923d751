// Package gzipped packs and unpacks what olmx, Helm and OLMv1 keep in Secrets.
package gzipped

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// maxBytes is well above what olmx stores. Helm's records are in the reach of tenants.
const maxBytes = 256 << 20

// compressor takes a megabyte, so there is only one.
var compressor = struct {
	sync.Mutex
	*gzip.Writer
}{Writer: gzip.NewWriter(nil)}

// Pack returns data gzipped.
func Pack(data []byte) []byte {
	return PackStream(func(w io.Writer) { _, _ = w.Write(data) })
}

// PackStream returns, gzipped, what write has written. Its writes cannot fail.
func PackStream(write func(io.Writer)) []byte {
	var packed bytes.Buffer
	compressor.Lock()
	defer compressor.Unlock()
	compressor.Reset(&packed)
	write(compressor.Writer)
	_ = compressor.Close()
	compressor.Reset(nil)
	return packed.Bytes()
}

// Unpack returns the data, or an error if it is over the limit.
func Unpack(packed io.Reader) ([]byte, error) {
	reader, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(reader, maxBytes+1))
	if len(data) > maxBytes {
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxBytes>>20)
	}
	return data, err
}
