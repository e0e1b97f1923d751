package gzipped

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUnpack(t *testing.T) {
	packed := Pack([]byte("a revision"))
	data, err := Unpack(bytes.NewReader(packed))
	require.NoError(t, err)
	require.Equal(t, "a revision", string(data))

	_, err = Unpack(bytes.NewReader(packed[:len(packed)-1]))
	require.ErrorContains(t, err, "unexpected EOF")

	// Gzipped streams may follow one another.
	bomb := bytes.Repeat(Pack(make([]byte, 1<<20)), maxBytes>>20+1)
	_, err = Unpack(bytes.NewReader(bomb))
	require.EqualError(t, err, "it unpacks to more than 256 MiB")
}
