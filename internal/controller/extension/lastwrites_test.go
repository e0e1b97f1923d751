package extension

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
)

func TestAWriteIsHeldUntilTheCacheHasIt(t *testing.T) {
	at := func(version string) *v1.ClusterExtension {
		return &v1.ClusterExtension{ObjectMeta: metav1.ObjectMeta{Name: "tea", ResourceVersion: version}}
	}
	for cached, held := range map[string]bool{"9": true, "10": false, "100": false} {
		var written lastWrites
		written.note(at("10"))
		written.observe(at(cached))
		assert.Equal(t, held, written.get("tea") != nil, "the cache is at %s", cached)
	}
}
