package wire

import "cmp"

// DefaultTenant is what people call the tenant whose name is empty.
const DefaultTenant = "default"

// TenantName returns the name on the wire and in the log of the tenant that a person has named.
func TenantName(id string) string {
	if id == DefaultTenant {
		return ""
	}
	return id
}

// TenantID is the reverse of TenantName.
func TenantID(name string) string { return cmp.Or(name, DefaultTenant) }
