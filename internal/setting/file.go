package setting

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 1 << 20

var (
	errNested   = errors.New("it holds settings of its own; give it one value, or a list of them")
	errNoObject = errors.New("it is not a table of settings; write one name and value for each")
)

// An Entry is one setting, still as text.
type Entry struct {
	// Origin says where it was written, as in "master.yaml:3", for messages.
	Origin      string
	Name, Value string
	// Err says why it has no value. That matters only if the name is known.
	Err error
}

// ReadText returns a settings file's text, decoded as its byte-order mark says.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(text) > maxFileSize {
		return "", fmt.Errorf("%s is above %s, so it is no settings file; check the path", path, FormatSize(maxFileSize))
	}
	// No-break spaces come with text that was pasted from a page.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(text)), err
}

// ReadFile reads a flat table of settings: JSON, which may have comments and
// trailing commas, from a .json file, and YAML from any other. A list becomes
// its items with commas between, and a null is left out.
func ReadFile(path string) ([]Entry, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) == "" {
		return nil, fmt.Errorf("%s is empty; check what wrote it, or name no file", path)
	}
	parse := parseYAML
	if strings.EqualFold(filepath.Ext(path), ".json") {
		parse = parseJSON
	}
	var entries []Entry
	first := map[string]int{}
	err = parse([]byte(text), func(line int, name, value string, bad error) error {
		if earlier, repeated := first[Name(name)]; repeated {
			return fmt.Errorf("%q is set in lines %d and %d; keep one", name, earlier, line)
		}
		first[Name(name)] = line
		entries = append(entries, Entry{Origin: fmt.Sprint(path, ":", line), Name: Name(name), Value: value, Err: bad})
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

type visitor func(line int, name, value string, bad error) error

func parseJSON(text []byte, visit visitor) error {
	// A comment ends only at a line's end.
	root, err := hujson.Parse(append(text, '\n'))
	if err != nil {
		return fmt.Errorf("it is not JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	object, ok := root.Value.(*hujson.Object)
	if !ok {
		return errNoObject
	}
	for _, member := range object.Members {
		if member.Value.Value.Kind() == 'n' {
			continue
		}
		items := []hujson.Value{member.Value}
		if list, ok := member.Value.Value.(*hujson.Array); ok {
			items = list.Elements
		}
		value, bad := joinScalars(items, func(item hujson.Value) (string, bool) {
			literal, ok := item.Value.(hujson.Literal)
			return literal.String(), ok
		})
		line := 1 + bytes.Count(text[:member.Name.StartOffset], []byte("\n"))
		if err := visit(line, member.Name.Value.(hujson.Literal).String(), value, bad); err != nil {
			return err
		}
	}
	return nil
}

func parseYAML(text []byte, visit visitor) error {
	// Every document counts, so that nothing after a stray "---" is lost.
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("it is not YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
		}
		if err := visitYAML(document.Content[0], visit); err != nil {
			return err
		}
	}
}

func visitYAML(table *yaml.Node, visit visitor) error {
	const null = "!!null"
	if table.Kind != yaml.MappingNode && (table.Kind != yaml.ScalarNode || table.ShortTag() != null) {
		return errNoObject
	}
	for i := 0; i < len(table.Content); i += 2 {
		name, node := table.Content[i], resolve(table.Content[i+1])
		if node.ShortTag() == null {
			continue
		}
		items := []*yaml.Node{node}
		if node.Kind == yaml.SequenceNode {
			items = node.Content
		}
		value, bad := joinScalars(items, func(item *yaml.Node) (string, bool) {
			return resolve(item).Value, resolve(item).Kind == yaml.ScalarNode
		})
		if err := visit(name.Line, name.Value, value, bad); err != nil {
			return err
		}
	}
	return nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

func joinScalars[T any](items []T, scalar func(T) (string, bool)) (string, error) {
	texts := make([]string, len(items))
	for i, item := range items {
		var ok bool
		if texts[i], ok = scalar(item); !ok {
			return "", errNested
		}
	}
	return strings.Join(texts, ","), nil
}
