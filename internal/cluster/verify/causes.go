package verify

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
)

// Server-side apply answers an object that does not fit the server's schema with a 500, and these words.
const typeMismatch = "failed to create typed patch object"

var (
	undeclaredField = regexp.MustCompile(`(?m)(?:^|\s)(\.\S+): field not declared in schema`)
	listKey         = regexp.MustCompile(`\[(\w+)="?([^",\]]*)[^\]]*\]`)
)

// isRefusal reports whether the server has judged an object, and would say the same again.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || err != nil && strings.Contains(err.Error(), typeMismatch)
}

func causesOf(refusal error, obj manifest.Object) (causes []metav1.StatusCause) {
	message := refusal.Error()
	if status, ok := errors.AsType[*apierrors.StatusError](refusal); ok {
		if details := status.Status().Details; apierrors.IsInvalid(refusal) && details != nil && len(details.Causes) > 0 {
			return details.Causes
		}
		message = status.Error()
	}
	for _, match := range undeclaredField.FindAllStringSubmatch(message, -1) {
		causes = append(causes, metav1.StatusCause{
			Field: withIndexes(match[1][1:], obj), Message: "this version of Kubernetes has no such field",
		})
	}
	if len(causes) == 0 {
		causes = append(causes, metav1.StatusCause{Message: message})
	}
	return causes
}

// withIndexes turns volumes[name="cache"] into volumes[2], as validation errors have it.
func withIndexes(path string, obj manifest.Object) string {
	for {
		at := listKey.FindStringSubmatchIndex(path)
		if at == nil {
			return path
		}
		key, value := path[at[2]:at[3]], path[at[4]:at[5]]
		list := obj.Get(strings.NewReplacer("[", ".", "]", "").Replace(path[:at[0]])).Array()
		index := max(0, slices.IndexFunc(list, func(item gjson.Result) bool { return item.Get(key).String() == value }))
		path = fmt.Sprintf("%s[%d]%s", path[:at[0]], index, path[at[1]:])
	}
}

func describe(causes []metav1.StatusCause) string {
	var lines []string
	for _, cause := range causes {
		lines = append(lines, strings.TrimPrefix(cause.Field+": "+cause.Message, ": "))
	}
	return strings.Join(lines, "; ")
}
