"""Make formulas accurate without editing them, with two rewrite rules and a pass."""

import math

import gast

import ast_xform as ax
from ast_xform import toolkit


@toolkit.rewrite(exact=False)
def use_expm1(x):
    return math.exp(x) - 1, math.expm1(x)


@toolkit.rewrite(exact=False)
def use_log1p(x):
    return math.log(1 + x), math.log1p(x)


class SumExactly(toolkit.Pass):
    """Use `math.fsum` for `sum`. Callees are told by what they are, and not by their names."""

    needs = (toolkit.Values,)

    def visit_Call(self, node):
        self.generic_visit(node)
        callee = self.values[node.func]
        if not (callee.has_value and callee.value is sum) or len(node.args) != 1 or node.keywords:
            return node
        self.changed(callee)
        return gast.Call(toolkit.quote_expr("fsum", fsum=math.fsum), node.args, [])


def interest(payments, rate, days):
    return sum(payments) * (math.exp(days * math.log(1 + rate)) - 1)


def main():
    careful = ax.optimize(interest, passes=[use_expm1 + use_log1p, SumExactly])
    print(ax.source(careful))

    payments = [1e17, 1000.0, -1e17]
    print(f"as written: {interest(payments, 1e-15, 30):.6e}")
    print(f"rewritten:  {careful(payments, 1e-15, 30):.6e}")


if __name__ == "__main__":
    main()
