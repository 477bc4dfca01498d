package sim

type event struct {
	at     instant
	order  int
	happen func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// agenda is a heap of events. With container/heap each would cost an allocation.
type agenda []event

func (a *agenda) push(e event) {
	heap := append(*a, e)
	i := len(heap) - 1
	for ; i > 0 && e.before(&heap[(i-1)/2]); i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i], *a = e, heap
}

func (a *agenda) pop() event {
	heap, size := *a, len(*a)-1
	first, last, i := heap[0], heap[size], 0
	for child := 1; child < size; child = 2*i + 1 {
		if child+1 < size && heap[child+1].before(&heap[child]) {
			child++
		}
		if !heap[child].before(&last) {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i] = last
	heap[size], *a = event{}, heap[:size]
	return first
}
