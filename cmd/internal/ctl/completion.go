package ctl

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// bashScript completes commands and flags, and leaves other words to the shell, as files.
const bashScript = `_mooncakectl() {
	local word=${COMP_WORDS[COMP_CWORD]} choices=
	if [ "$COMP_CWORD" -eq 1 ]; then
		choices="%s"
	elif [ "${COMP_WORDS[1]}" = completion ]; then
		choices="bash fish zsh"
	elif [ "${word:0:1}" = - ]; then
		case ${COMP_WORDS[1]} in
%s		esac
	fi
	COMPREPLY=($(compgen -W "$choices" -- "$word"))
}
complete -o default -F _mooncakectl mooncakectl
`

const zshPreamble = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\nautoload -Uz bashcompinit && bashcompinit\n"

func completion() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print a script that completes commands and flags",
		ArgsUsage: "bash|fish|zsh",
		Action: func(c *cli.Context) (err error) {
			var script string
			switch strings.Join(c.Args().Slice(), " ") {
			case "bash":
				script = bashCompletion(c.App)
			case "zsh":
				script = zshPreamble + bashCompletion(c.App)
			case "fish":
				script, err = c.App.ToFishCompletion()
			default:
				err = usage("name one shell: bash, fish or zsh")
			}
			if err == nil {
				_, err = fmt.Fprint(c.App.Writer, script)
			}
			return err
		},
	}
}

func bashCompletion(app *cli.App) string {
	var names []string
	var cases strings.Builder
	for _, command := range app.Commands {
		names = append(names, command.Name)
		flags := []string{"--help"}
		for _, flag := range command.Flags {
			flags = append(flags, "--"+flag.Names()[0])
		}
		if command.Name != "completion" {
			fmt.Fprintf(&cases, "\t\t%s) choices=%q ;;\n", command.Name, strings.Join(flags, " "))
		}
	}
	return fmt.Sprintf(bashScript, strings.Join(names, " "), &cases)
}
