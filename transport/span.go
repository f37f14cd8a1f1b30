package transport

// Span is a stretch of a batch's bytes, which may begin and end inside a range.
// Paths use it to cut a batch into frames, or to share it between threads,
// without copying or changing the batch.
type Span struct {
	ranges []Range
	skip   int // bytes of ranges[0] that lie before the span
	length int
}

// SpanOf returns the whole of a batch.
func SpanOf(ranges []Range) Span {
	s := Span{ranges: ranges}
	for i := range ranges {
		s.length += len(ranges[i].Local)
	}
	return s
}

// Len returns the number of bytes left.
func (s *Span) Len() int { return s.length }

// Next takes what is left of the first range, but at most limit bytes. Empty
// ranges are passed over. The span must not be empty.
func (s *Span) Next(limit int) Range {
	for s.skip == len(s.ranges[0].Local) {
		s.ranges, s.skip = s.ranges[1:], 0
	}
	r := s.ranges[0]
	n := min(len(r.Local)-s.skip, limit, s.length)
	r.Offset, r.Local = r.Offset+uint64(s.skip), r.Local[s.skip:s.skip+n]
	s.skip, s.length = s.skip+n, s.length-n
	return r
}

// Take splits off the first n bytes, or all if there are fewer.
func (s *Span) Take(n int) Span {
	front := *s
	front.length = min(n, s.length)
	for left := front.length; left > 0; {
		left -= len(s.Next(left).Local)
	}
	return front
}
