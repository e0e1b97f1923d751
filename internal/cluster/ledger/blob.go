package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/gzipped"
)

// A blob is gzipped data in as many Secrets as it takes. The first part is written last and says how many there are,
// so a blob is either whole or absent.
const (
	blobType        = "olmx.dev/blob"
	blobKey         = "gzip"
	partsAnnotation = "olmx.dev/parts"
	partSize        = 1000 * 1000
)

var errNoBlob = errors.New("a Secret of the ledger is missing")

func blobPrefix(extension, id string) string { return "olmx." + ReleaseName(extension) + "." + id }

func partName(extension, id string, part int) string {
	return blobPrefix(extension, id) + "." + strconv.Itoa(part)
}

// putBlob stores what content returns, unless the blob is there already.
func (l *Ledger) putBlob(ctx context.Context, extension, id string, content func() ([]byte, error)) error {
	entries, err := l.index.entries(ctx, extension)
	if err != nil || slices.ContainsFunc(entries, func(e entry) bool { return e.secret == partName(extension, id, 0) }) {
		return err
	}
	if err := l.deleteAll(ctx, extension, entries, func(e entry) bool { return e.blob == id }); err != nil {
		return err
	}
	data, err := content()
	if err != nil {
		return err
	}
	parts := slices.Collect(slices.Chunk(gzipped.Pack(data), partSize))
	for i, part := range slices.Backward(parts) {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name:        partName(extension, id, i),
				Labels:      map[string]string{ExtensionLabel: extension, blobLabel: id},
				Annotations: map[string]string{partsAnnotation: strconv.Itoa(len(parts))},
			},
			Type: blobType, Immutable: new(true), Data: map[string][]byte{blobKey: part},
		}
		created, err := l.secrets.Create(ctx, secret, metav1.CreateOptions{})
		if err := l.wrote(extension, entryOf(&created.ObjectMeta), err); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) getBlob(ctx context.Context, extension, id string) ([]byte, error) {
	var parts []io.Reader
	for count := 1; len(parts) < count; {
		secret, err := l.secrets.Get(ctx, partName(extension, id, len(parts)), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, errNoBlob
		}
		if err != nil {
			return nil, fmt.Errorf("read the ledger: %w", err)
		}
		count, _ = strconv.Atoi(secret.Annotations[partsAnnotation]) // If it is damaged, gzip notices.
		parts = append(parts, bytes.NewReader(secret.Data[blobKey]))
	}
	data, err := gzipped.Unpack(io.MultiReader(parts...))
	if err != nil {
		return nil, fmt.Errorf("%w or damaged: %w", errNoBlob, err)
	}
	return data, nil
}
