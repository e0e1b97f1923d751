package ledger

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
)

// slowSecrets answers at once, except for the extension "slow", whose answers come from a channel.
type slowSecrets struct {
	metadata.ResourceInterface
	answers chan []metav1.PartialObjectMetadata
}

func (s slowSecrets) List(_ context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	if opts.LabelSelector == ExtensionLabel+"=slow" {
		return &metav1.PartialObjectMetadataList{Items: <-s.answers}, nil
	}
	return &metav1.PartialObjectMetadataList{}, nil
}

func TestIndexHoldsNoLockDuringAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secrets := slowSecrets{answers: make(chan []metav1.PartialObjectMetadata)}
		x := &index{secrets: secrets, extensions: map[string]map[string]entry{}, upToDate: map[string]bool{}, listings: map[string]*listing{}, preload: true}
		for i := range 100 {
			_, err := x.entries(t.Context(), fmt.Sprint("unknown-", i))
			require.NoError(t, err)
		}
		assert.Zero(t, len(x.upToDate)+len(x.extensions)+len(x.listings), "a name without Secrets leaves nothing behind")

		x.invalidate("slow")
		found := make(chan []entry)
		for range 2 {
			go func() {
				entries, err := x.entries(t.Context(), "slow")
				assert.NoError(t, err)
				found <- entries
			}()
		}
		synctest.Wait()
		x.invalidate("quick")
		_, err := x.entries(t.Context(), "quick")
		require.NoError(t, err)

		x.put("slow", entry{secret: "written"})
		secrets.answers <- nil // From before the write, so it does not count.
		secrets.answers <- []metav1.PartialObjectMetadata{{ObjectMeta: metav1.ObjectMeta{Name: "written", Labels: map[string]string{ExtensionLabel: "slow"}}}}
		assert.Len(t, <-found, 1)
		assert.Len(t, <-found, 1)
	})
}
