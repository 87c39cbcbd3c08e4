package journal

type set[T comparable] map[T]bool

func setOf[T comparable](lists ...[]T) set[T] {
	found := set[T]{}
	for _, list := range lists {
		for _, item := range list {
			found[item] = true
		}
	}
	return found
}

func (s set[T]) shared(other set[T]) int {
	count := 0
	for item := range s {
		if other[item] {
			count++
		}
	}
	return count
}
