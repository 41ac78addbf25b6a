package kube

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

const pageSize = 500

// Collection is the objects of one kind that a selector matches. An empty namespace means all.
type Collection struct {
	Kind                *model.Kind
	Namespace, Selector string
	MetadataOnly        bool
}

// List visits a consistent, current list page by page, and returns its resourceVersion.
func (c *Client) List(ctx context.Context, of Collection, visit func(*model.Object)) (string, error) {
	request := Request{Path: Path(of.Kind, model.Key{Namespace: of.Namespace}), Query: url.Values{"limit": {strconv.Itoa(pageSize)}}}
	if of.Selector != "" {
		request.Query.Set("labelSelector", of.Selector)
	}
	if of.MetadataOnly {
		request.Accept = AsMetadataList
	}
	for {
		body, _, err := c.Do(ctx, request)
		if err != nil {
			return "", err
		}
		// A reply that was cut short, or is no list, must not pass for an empty one.
		if !gjson.Valid(body) {
			return "", errors.New("the reply to a LIST is not valid JSON")
		}
		var metadata, items gjson.Result
		gjson.Parse(body).ForEach(func(key, value gjson.Result) bool {
			switch key.Str {
			case "metadata":
				metadata = value
			case "items":
				items = value
			}
			return true
		})
		if !items.Exists() {
			return "", errors.New("the reply to a LIST has no items")
		}
		for _, item := range items.Array() {
			object, err := model.Parse(of.Kind, item.Raw, of.MetadataOnly)
			if err != nil {
				return "", err
			}
			visit(object)
		}
		next := metadata.Get("continue").Str
		if next == "" {
			// A copy, so that the page can be freed.
			return strings.Clone(metadata.Get("resourceVersion").Str), nil
		}
		request.Query.Set("continue", next)
	}
}
