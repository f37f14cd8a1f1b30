package gpu

import "errors"

const visitSize = 4 << 20

// spareBuffers keeps Visit's buffers for later calls, since pinning one is slow.
var spareBuffers = make(chan Buffer, 64)

// Visit shows the CPU the bytes of the slices, in order, whatever memory they are in. It waits for the caller's
// work on them as a put does.
func Visit(slices [][]byte, visit func([]byte)) error {
	var at Memory
	v := visitor{visit: visit}
	for _, s := range slices {
		if !at.Holds(s) {
			next, err := Locate(s)
			if err == nil && next.Device != at.Device {
				err = errors.Join(v.flush(at.Device), next.Device.WaitForCaller(true))
			}
			if err != nil {
				return err
			}
			at = next
		}
		if at.Device == nil {
			visit(s)
		} else if err := v.add(at.Device, s); err != nil {
			return err
		}
	}
	return v.flush(at.Device)
}

// visitor gathers pieces of one device's memory, so that a bufferful takes one call to the driver.
type visitor struct {
	visit   func([]byte)
	pieces  [][]byte
	offsets []uint64 // in the buffer
	size    int
}

func (v *visitor) add(d *Device, memory []byte) (err error) {
	for len(memory) > 0 && err == nil {
		n := min(len(memory), visitSize-v.size)
		v.pieces, v.offsets = append(v.pieces, memory[:n]), append(v.offsets, uint64(v.size))
		memory, v.size = memory[n:], v.size+n
		if v.size == visitSize {
			err = v.flush(d)
		}
	}
	return err
}

// flush copies the gathered pieces to the host, and visits them there.
func (v *visitor) flush(d *Device) (err error) {
	if v.size == 0 {
		return nil
	}
	var buffer Buffer
	select {
	case buffer = <-spareBuffers:
	default:
		if buffer, err = NewBuffer(visitSize); err != nil {
			return err
		}
	}
	err = d.Copy(ToHost, buffer.Bytes, len(v.pieces), func(i int) (uint64, []byte) { return v.offsets[i], v.pieces[i] }, nil)
	if err == nil {
		v.visit(buffer.Bytes[:v.size])
	}
	v.pieces, v.offsets, v.size = v.pieces[:0], v.offsets[:0], 0
	select {
	case spareBuffers <- buffer:
	default:
		buffer.Free()
	}
	return err
}
