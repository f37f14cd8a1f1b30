// Package quotafile reads Mooncake's file of tenants' quotas.
package quotafile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/wire"
)

// CheckID refuses a name under which no tenant can have a quota.
func CheckID(id string) error {
	if id == "" || id[0] == '_' || len(id) > wire.MaxNameLength || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
		return fmt.Errorf("%.80q is not a tenant's name; give 1 to %d bytes of text that does not start with _", id, wire.MaxNameLength)
	}
	return nil
}

// Read returns each tenant's quota in bytes, by its name in the log.
func Read(path string) (map[string]uint64, error) {
	text, err := setting.ReadText(path)
	if err != nil {
		return nil, err
	}
	// YAML allows no tab in an indent, and no name may have one.
	quotas, err := parse(strings.ReplaceAll(text, "\t", "    "))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return quotas, nil
}

func parse(text string) (map[string]uint64, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("it is not YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
		}
		if content := document.Content[0]; root != nil && !isNull(content) {
			return nil, at(content, "a second document starts here; remove the ---")
		} else if !isNull(content) {
			root = content
		}
	}
	if root == nil {
		return nil, errors.New("it is empty; write `version: 1`, and a list `tenants` of `name` and `quota`")
	}
	top, err := fields(root, "version", "tenants")
	if err != nil {
		return nil, err
	}
	if version, err := setting.ParseInt(top[0].Value); err != nil || version != 1 {
		return nil, at(top[0], "the version is %q; write `version: 1`", top[0].Value)
	}
	return readTenants(top[1])
}

func readTenants(list *yaml.Node) (map[string]uint64, error) {
	if list.Kind != yaml.SequenceNode && !isNull(list) {
		return nil, at(list, "`tenants` is no list; start each tenant with `- name:`")
	}
	if len(list.Content) > wire.MaxQuotas {
		return nil, at(list, "there are %d tenants, and the limit is %d", len(list.Content), wire.MaxQuotas)
	}
	quotas, lines := map[string]uint64{}, map[string]int{}
	for _, item := range list.Content {
		tenant, err := fields(item, "name", "quota")
		if err != nil {
			return nil, err
		}
		id := tenant[0].Value
		if err := CheckID(id); err != nil {
			return nil, at(tenant[0], "%w", err)
		} else if lines[id] != 0 {
			return nil, at(tenant[0], "%q is also in line %d; keep one", id, lines[id])
		}
		bytes, err := setting.ParseSize(tenant[1].Value)
		if err != nil {
			return nil, at(tenant[1], "%w", err)
		} else if bytes == 0 {
			return nil, at(tenant[1], "the quota is 0; give 1 byte or more, or leave the tenant out")
		}
		quotas[wire.TenantName(id)], lines[id] = uint64(bytes), tenant[0].Line
	}
	return quotas, nil
}

// fields returns the values of a table that has exactly these names, in any case.
func fields(table *yaml.Node, names ...string) ([]*yaml.Node, error) {
	want := "`" + strings.Join(names, ": ...` and `") + ": ...`"
	if table = cmp.Or(table.Alias, table); table.Kind != yaml.MappingNode {
		return nil, at(table, "write %s here, with a space after each colon", want)
	}
	values := make([]*yaml.Node, len(names))
	for pair := range slices.Chunk(table.Content, 2) {
		switch i := slices.Index(names, strings.ToLower(pair[0].Value)); {
		case i < 0:
			return nil, at(pair[0], "%.80q has no meaning here; write %s", pair[0].Value, want)
		case values[i] != nil:
			return nil, at(pair[0], "`%s` is also in line %d; keep one, or start the next tenant with a dash", names[i], values[i].Line)
		default:
			values[i] = cmp.Or(pair[1].Alias, pair[1])
		}
	}
	if i := slices.Index(values, nil); i >= 0 {
		return nil, at(table, "`%s` is missing; write %s", names[i], want)
	}
	return values, nil
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func at(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", node.Line, fmt.Errorf(format, args...))
}
