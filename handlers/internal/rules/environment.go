package rules

import (
	"strconv"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/ext"
)

// costLimit bounds one evaluation. It is the limit that Kubernetes puts on a validation rule.
const costLimit = 1_000_000

var objectType = cel.MapType(cel.StringType, cel.DynType)

// The libraries' versions are pinned, so that a newer cel-go changes no file's meaning.
var parentEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable(parentVariable, objectType),
		cel.Variable(relatedVariable, cel.MapType(cel.StringType, cel.ListType(objectType))),
		cel.OptionalTypes(cel.OptionalTypesVersion(2)),
		ext.Strings(ext.StringsVersion(5)),
		ext.Bindings(ext.BindingsVersion(0)),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()),
		cel.Function("ordinal", cel.Overload("ordinal_string_string",
			[]*cel.Type{cel.StringType, cel.StringType}, cel.IntType, cel.BinaryBinding(ordinal))),
	)
})

var childEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	env, err := parentEnvironment()
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.Variable(childVariable, objectType))
})

func environment(withChild bool) (*cel.Env, error) {
	if withChild {
		return childEnvironment()
	}
	return parentEnvironment()
}

// ordinal gives n for the name "<prefix>-<n>", as a StatefulSet writes it, and -1 for any other.
func ordinal(name, prefix ref.Val) ref.Val {
	digits, ok := strings.CutPrefix(string(name.(types.String)), string(prefix.(types.String))+"-")
	n, err := strconv.Atoi(digits)
	if !ok || err != nil || n < 0 || strconv.Itoa(n) != digits {
		return types.Int(-1)
	}
	return types.Int(n)
}

// dynamicCosts prices the calls whose overload is only known at run time, as it is for the fields
// of objects. cel-go charges 1 for those, however large the operands.
type dynamicCosts struct{}

func (dynamicCosts) CallCost(function, overload string, args []ref.Val, result ref.Val) *uint64 {
	var cost uint64
	switch {
	case function == operators.Add && args[1].Type() == types.ListType:
		// map and filter append to their result in place.
		cost = 1 + length(args[1])/10
	case function == operators.Add && overload == "":
		cost = 1 + length(result)/10
	case function == operators.In && overload == "" && args[1].Type() == types.ListType:
		cost = 1 + length(args[1])
	default:
		return nil
	}
	return &cost
}

func length(v ref.Val) uint64 {
	if sized, ok := v.(traits.Sizer); ok {
		if n, ok := sized.Size().(types.Int); ok && n > 0 {
			return uint64(n)
		}
	}
	return 0
}
