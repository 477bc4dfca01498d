// Package arithmetic evaluates the $(...) expressions of service files, which
// have Python's operators.
package arithmetic

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	maxLength = 1024
	maxDepth  = 32
	maxBits   = 128
	alphabet  = "0123456789.+-*/%<>=!&|^~()$ \t"
)

var token = lazyregexp.New(`\d+(?:\.\d+)?|\$\(|\*\*|//|<<|>>|[<>=!]=|\S`)

// Expand replaces each expression by its result. What is not made of numbers
// and operators, such as a shell's $(date), stays as it is.
func Expand(text string) (string, error) {
	var out strings.Builder
	for {
		start := strings.Index(text, "$(")
		if start < 0 {
			return out.String() + text, nil
		}
		out.WriteString(text[:start])
		text = text[start:]
		length, err := extent(text)
		if err != nil {
			return "", err
		}
		p := parser{tokens: token.Compiled().FindAllString(text[:length], -1)}
		switch result := p.atom(); {
		case p.malformed:
			length = max(length, len("$("))
			out.WriteString(text[:length])
		case p.err != nil:
			return "", p.err
		default:
			out.WriteString(result.String())
		}
		text = text[length:]
	}
}

// extent is the length of the bracket that text begins with, or 0 if it cannot be arithmetic.
func extent(text string) (int, error) {
	depth := 0
	for i := range len(text) {
		switch c := text[i]; {
		case i >= maxLength:
			return 0, fmt.Errorf("an arithmetic expression is longer than the limit of %d characters", maxLength)
		case strings.IndexByte(alphabet, c) < 0:
			return 0, nil
		case c == '(':
			if depth++; depth > maxDepth {
				return 0, fmt.Errorf("an arithmetic expression is nested more than %d deep", maxDepth)
			}
		case c == ')':
			if depth--; depth == 0 {
				return i + 1, nil
			}
		}
	}
	return 0, nil
}

type number struct {
	*big.Rat
	isTruth bool
}

func whole(n int64) number { return number{Rat: big.NewRat(n, 1)} }

func (n number) String() string {
	switch {
	case n.isTruth:
		return strconv.FormatBool(n.Sign() != 0)
	case n.IsInt():
		return n.RatString()
	}
	f, _ := n.Float64()
	return strconv.FormatFloat(f, 'f', -1, 64)
}

// parser goes on after an error in the arithmetic, which counts only if the syntax is sound.
type parser struct {
	tokens    []string
	malformed bool
	err       error
}

func (p *parser) accept(choices ...string) string {
	if len(p.tokens) == 0 || !slices.Contains(choices, p.tokens[0]) {
		return ""
	}
	accepted := p.tokens[0]
	p.tokens = p.tokens[1:]
	return accepted
}

var (
	comparisons = map[string][]int{"<": {-1}, "<=": {-1, 0}, "==": {0}, "!=": {-1, 1}, ">=": {0, 1}, ">": {1}}
	// precedence lists the binary operators, the loosest first.
	precedence = [][]string{{"|"}, {"^"}, {"&"}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "//", "%"}}
)

// comparison chains as Python does: 1 < 2 < 3 is two tests.
func (p *parser) comparison() number {
	left := p.binary(0)
	result, holds := left, int64(1)
	for len(p.tokens) > 0 && comparisons[p.tokens[0]] != nil {
		outcomes := comparisons[p.accept(p.tokens[0])]
		right := p.binary(0)
		if !slices.Contains(outcomes, left.Cmp(right.Rat)) {
			holds = 0
		}
		left, result = right, number{Rat: big.NewRat(holds, 1), isTruth: true}
	}
	return result
}

func (p *parser) binary(level int) number {
	if level == len(precedence) {
		return p.unary()
	}
	left := p.binary(level + 1)
	for {
		operator := p.accept(precedence[level]...)
		if operator == "" {
			return left
		}
		left = p.apply(operator, left, p.binary(level+1))
	}
}

func (p *parser) unary() number {
	switch sign := p.accept("+", "-", "~"); sign {
	case "+", "-":
		return p.apply(sign, whole(0), p.unary())
	case "~":
		return p.apply("^", whole(-1), p.unary())
	}
	base := p.atom()
	if p.accept("**") != "" {
		return p.apply("**", base, p.unary())
	}
	return base
}

func (p *parser) atom() number {
	if p.accept("(", "$(") != "" {
		inner := p.comparison()
		if p.accept(")") == "" {
			p.malformed = true
		}
		return inner
	}
	if len(p.tokens) > 0 {
		if n, ok := new(big.Rat).SetString(p.tokens[0]); ok {
			p.tokens = p.tokens[1:]
			return number{Rat: n}
		}
	}
	p.malformed = true
	return whole(0)
}

var (
	errDivision = errors.New("division by zero")
	errTooLarge = fmt.Errorf("a number in the arithmetic needs more than %d bits", maxBits)
)

func (p *parser) apply(operator string, a, b number) number {
	result, err := operate(operator, a.Rat, b.Rat)
	if err == nil && max(result.Num().BitLen(), result.Denom().BitLen()) > maxBits {
		err = errTooLarge
	}
	if err != nil {
		if p.err == nil {
			p.err = err
		}
		return whole(1)
	}
	return number{Rat: result}
}

func operate(operator string, a, b *big.Rat) (*big.Rat, error) {
	result := new(big.Rat)
	switch operator {
	case "+":
		return result.Add(a, b), nil
	case "-":
		return result.Sub(a, b), nil
	case "*":
		return result.Mul(a, b), nil
	case "/", "//", "%":
		if b.Sign() == 0 {
			return nil, errDivision
		}
		if result.Quo(a, b); operator == "/" {
			return result, nil
		}
		if result.SetInt(new(big.Int).Div(result.Num(), result.Denom())); operator == "//" {
			return result, nil
		}
		return result.Sub(a, result.Mul(result, b)), nil
	case "**":
		return power(a, b)
	}
	if !a.IsInt() || !b.IsInt() {
		return nil, fmt.Errorf("%s needs whole numbers", operator)
	}
	switch operator {
	case "&":
		return result.SetInt(new(big.Int).And(a.Num(), b.Num())), nil
	case "|":
		return result.SetInt(new(big.Int).Or(a.Num(), b.Num())), nil
	case "^":
		return result.SetInt(new(big.Int).Xor(a.Num(), b.Num())), nil
	}
	if b.Sign() < 0 {
		return nil, errors.New("a shift cannot be negative")
	}
	factor, err := power(big.NewRat(2, 1), b)
	if err != nil {
		return nil, err
	}
	if operator == "<<" {
		return result.Mul(a, factor), nil
	}
	return operate("//", a, factor)
}

func power(base, exponent *big.Rat) (*big.Rat, error) {
	count := new(big.Int).Abs(exponent.Num())
	switch {
	case !exponent.IsInt():
		return nil, errors.New("** needs a whole exponent")
	case count.Cmp(big.NewInt(maxBits)) > 0:
		return nil, errTooLarge
	}
	result := new(big.Rat).SetFrac(new(big.Int).Exp(base.Num(), count, nil), new(big.Int).Exp(base.Denom(), count, nil))
	if exponent.Sign() < 0 {
		return operate("/", big.NewRat(1, 1), result)
	}
	return result, nil
}
