package apply

import (
	"errors"

	"golang.org/x/sync/errgroup"
)

// requestsInFlight bounds the load that one extension puts on the API server.
const requestsInFlight = 8

// inParallel calls do for every item, and returns the results and errors in the items' order.
// One failure does not stop the others: whoever reads the status should learn of all of them.
func inParallel[Item, Result any](items []Item, do func(Item) (Result, error)) ([]Result, []error) {
	results, errs := make([]Result, len(items)), make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(requestsInFlight)
	for i, item := range items {
		group.Go(func() error {
			results[i], errs[i] = do(item)
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs.
	return results, errs
}

func forEach[Item any](items []Item, do func(Item) error) error {
	_, errs := inParallel(items, func(item Item) (struct{}, error) { return struct{}{}, do(item) })
	return errors.Join(errs...)
}

func filter[Item any](items []Item, keep func(Item) bool) []Item {
	var kept []Item
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
