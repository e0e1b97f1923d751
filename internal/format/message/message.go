// Package message words what olmx tells its users: hints at misspelt words, sizes, and text that must fit a limit.
package message

import (
	"fmt"
	"strings"
)

// Cut returns text in at most limit bytes. Each line is one problem, so it keeps whole lines where it can, and says how
// many it has left out.
func Cut(text string, limit int) string {
	text = strings.ToValidUTF8(text, "") // JSON would alter it on the way, and the status would differ at every pass.
	if len(text) <= limit {
		return text
	}
	const roomForCount = 48
	head := text[:limit-roomForCount]
	rest := text[len(head):]
	if end := strings.LastIndexByte(head, '\n'); end > 0 {
		head, rest = text[:end], text[end:]
	} else {
		head = strings.ToValidUTF8(head, "") + "…"
	}
	if left := strings.Count(strings.TrimRight(rest, "\n"), "\n"); left > 0 {
		return fmt.Sprintf("%s\n(%d more left out)", head, left)
	}
	return head
}

// Size returns a limit in bytes as messages name it.
func Size[N int | int64](n N) string {
	switch {
	case n >= 1<<30 && n%(1<<30) == 0:
		return fmt.Sprintf("%d GiB", n>>30)
	case n >= 1<<20 && n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}

// Errorf returns an error that matches sentinel, without the sentinel's words in its text.
func Errorf(sentinel error, format string, args ...any) error {
	return sentinelError{fmt.Errorf(format, args...), sentinel}
}

type sentinelError struct {
	error
	sentinel error
}

func (e sentinelError) Unwrap() error { return e.sentinel }
