package masterlink

import (
	"fmt"
	"net"
	"strings"
)

// DefaultAddress is where clients look for a master unless they are told.
const DefaultAddress = "127.0.0.1:50051"

// CheckAddresses refuses an address that cannot be a master's.
func CheckAddresses(addresses []string) error {
	for _, address := range addresses {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
			return fmt.Errorf("%q is not a master's address; write host:port, or for a group its members' "+
				"addresses with commas between", address)
		}
	}
	return nil
}
