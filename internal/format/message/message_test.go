package message

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestCut(t *testing.T) {
	assert.Equal(t, "short\ntext", Cut("short\ntext", 100))

	line := strings.Repeat("x", 19) + "\n"
	assert.Equal(t, line+line+"(8 more left out)", Cut(strings.Repeat(line, 10), 100))

	long := Cut(strings.Repeat("é", 500)+"\nsecond", 101)
	assert.LessOrEqual(t, len(long), 101)
	assert.True(t, utf8.ValidString(long))
	assert.True(t, strings.HasSuffix(long, "é…\n(1 more left out)"), long)
}
