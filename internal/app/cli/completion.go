package cli

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/blockd/blockd"
)

// Each script has the shell call blockd with the line so far in COMP_LINE, and offer the
// names of files wherever blockd offers nothing.
var completions = map[string]string{
	"bash": `_blockd() { COMPREPLY=($(COMP_LINE=${COMP_LINE:0:COMP_POINT} "${1/#\~\//$HOME/}" 2>/dev/null)); }
complete -o default -o bashdefault -F _blockd blockd
`,
	"zsh": `(( $+functions[compdef] )) || { autoload -U compinit && compinit; }
_blockd() {
  local offers="$(COMP_LINE="${words[1,CURRENT]}" ${~words[1]} 2>/dev/null)"
  compset -P 1 '--*='
  compadd -- ${(f)offers} || _files
}
compdef _blockd blockd
`,
	"fish": `function __blockd
    set -lx COMP_LINE (commandline -cp)
    set -l flag (string match -r -- '^--[^=]*=' (commandline -ct))
    blockd 2>/dev/null | string replace -r -- '^' "$flag"
end
complete -c blockd -a '(__blockd)'
`,
}

// Completion prints the script for a shell, which is given by its name or its path.
func (c Console) Completion(shell string) error {
	script, known := completions[strings.ToLower(filepath.Base(shell))]
	if !known {
		return fmt.Errorf("%w: there is no completion for the shell %q: name bash, zsh or fish", blockd.ErrInvalidOption, shell)
	}
	return c.print(nil, script)
}
