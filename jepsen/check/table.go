package check

const pageSize = 1024

// table maps numbers that mostly come in runs, such as ids and offsets. Neighbours share a page,
// so tens of millions of them cost none of a hash map's cache misses. T's zero value means none.
type table[T comparable] map[uint64]*[pageSize]T

func (t table[T]) get(number int64) (value T, known bool) {
	var none T
	if page := t[uint64(number)/pageSize]; page != nil {
		value = page[uint64(number)%pageSize]
	}
	return value, value != none
}

func (t table[T]) set(number int64, value T) {
	key := uint64(number) / pageSize
	page := t[key]
	if page == nil {
		page = new([pageSize]T)
		t[key] = page
	}
	page[uint64(number)%pageSize] = value
}

// places has a table of offsets for each queue.
type places[T comparable] map[string]table[T]

func (p places[T]) get(at place) (T, bool) {
	return p[at.queue].get(at.offset)
}

func (p places[T]) set(at place, value T) {
	offsets := p[at.queue]
	if offsets == nil {
		offsets = table[T]{}
		p[at.queue] = offsets
	}
	offsets.set(at.offset, value)
}
