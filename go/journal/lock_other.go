//go:build !unix || aix || solaris

package journal

import (
	"errors"
	"os"
)

// Without flock, memory and reading work, and writing is refused.
func lock(*os.File) (bool, error) { return false, errors.ErrUnsupported }
