package journal

import (
	"errors"
	"fmt"
)

// Every error of this package is one of these, by [errors.Is], unless it comes from the caller's embedding function.
var (
	// ErrInput means that an argument was refused, and nothing changed.
	ErrInput = errors.New("journal: bad input")
	// ErrStore means that a file is damaged, too new, held by another writer, or cannot be written.
	ErrStore = errors.New("journal: store")
	// ErrDream means that the model failed or answered nonsense. The journal is as it was.
	ErrDream = errors.New("journal: dream")
)

func fail(kind error, format string, arguments ...any) error {
	return fmt.Errorf("%w: %w", kind, fmt.Errorf(format, arguments...))
}
