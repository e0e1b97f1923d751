package status

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAWaitSaysWhyItHasEnded(t *testing.T) {
	for cause, says := range map[error]string{
		context.DeadlineExceeded: "not ready after 1m0s",
		context.Canceled:         "the wait was interrupted; the controller goes on",
		assert.AnError:           "list the extensions: " + assert.AnError.Error(),
	} {
		assert.EqualError(t, explainWait(fmt.Errorf("list the extensions: %w", cause), time.Minute), says)
	}
}
