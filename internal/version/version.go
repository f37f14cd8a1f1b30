// Package version holds the one release number that the commands, the C
// library and the wheel report.
package version

// Number is the release. The wheel's build reads it from this line.
const Number = "0.1.0"
