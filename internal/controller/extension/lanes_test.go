package extension

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHangingReconcilesHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLanes()
		ctx, stop := context.WithCancel(t.Context())
		var stuck sync.WaitGroup
		for i := range 100 {
			stuck.Go(func() {
				for _, leave, err := l.enter(ctx, fmt.Sprint(i)); err == nil; _, leave, err = l.enter(ctx, fmt.Sprint(i)) {
					time.Sleep(10 * time.Second)
					leave(true)
				}
			})
		}
		time.Sleep(time.Minute) // Each has failed once by now.
		asked := time.Now()
		_, leave, err := l.enter(ctx, "bystander")
		require.NoError(t, err)
		assert.Zero(t, time.Since(asked))
		leave(false)
		stop()
		stuck.Wait()
	})
}
