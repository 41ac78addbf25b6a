package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StatusError is the error in a failed reply, which a proxy may have sent as plain text.
func StatusError(code int, body string) *apierrors.StatusError {
	var status metav1.Status
	if json.Unmarshal([]byte(body), &status) != nil || status.Kind != "Status" {
		text := strings.ToValidUTF8(strings.TrimSpace(body[:min(len(body), 200)]), "")
		status = metav1.Status{Status: metav1.StatusFailure, Message: fmt.Sprintf("%d %s: %s", code, http.StatusText(code), text)}
	}
	if status.Code == 0 {
		status.Code = int32(code)
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// Code is the HTTP status of the API server's refusal, or 0 when no reply came.
func Code(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}

// IsGone tells the 404 for an object from the 404 for a version that is no longer served, which
// says nothing about the object.
func IsGone(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code == http.StatusNotFound && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// IsNamespaceTerminating reports whether a create was refused because its namespace is going.
func IsNamespaceTerminating(err error) bool {
	return apierrors.HasStatusCause(err, "NamespaceTerminating")
}
